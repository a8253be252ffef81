"""A user who steers a turn, without a terminal."""

from bash_agent.app.conversation import Inbox


class Said(Inbox):
    def __init__(self):
        self.words = []

    def has_words(self):
        return bool(self.words)

    def take(self):
        return self.words.pop(0), ()
