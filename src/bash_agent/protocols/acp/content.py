"""ACP's content blocks: a prompt as a request, and our text and diffs as blocks."""

import base64
import binascii
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import unquote, urlsplit

from acp import schema

from bash_agent.app.session import Session
from bash_agent.changes.diffs import edits_first
from bash_agent.core import Proposal
from bash_agent.errors import UsageError
from bash_agent.events import attach
from bash_agent.frontend import attachments
from bash_agent.frontend.attachments import Attached
from bash_agent.transcript.views import fenced
from bash_agent.ui.page import shortened
from bash_agent.ui.text import harmless
from bash_agent.wording.effects import effect_diff


def text_block(text: str) -> schema.TextContentBlock:
    return schema.TextContentBlock(type="text", text=harmless(text.replace("\r\n", "\n")))


def shown(text: str, language: str = "text") -> schema.ContentToolCallContent:
    """Editors show text as Markdown, in which a command or its output could pass for anything."""
    return schema.ContentToolCallContent(type="content", content=text_block(fenced(text, language)))


def diffs(proposal: Proposal, mask: Callable[[str], str]) -> list[Any]:
    """Whole files, and the unified diff unless they tell it all. A deletion is told only in words."""
    effect, blocks = proposal.effect, []
    # An editor would take a path on another machine for one of its own.
    for change in edits_first(effect.changes) if proposal.target == "local" else ():
        if (
            change.diff
            and change.diff.texts
            and change.kind != "deleted"
            and harmless(change.path) == change.path
        ):
            before, new = map(mask, change.diff.texts)
            if (old := None if change.kind == "created" else before) != new:
                blocks.append(
                    schema.FileEditToolCallContent(type="diff", path=change.path, old_text=old, new_text=new)
                )
    if len([each for each in effect.changes if each.diff and each.kind != "deleted"]) <= len(blocks):
        return blocks
    return [*blocks, shown(shortened(mask(effect_diff(effect)).rstrip()), "diff")]


def _name(uri: str) -> str:
    if not uri.startswith("file:"):
        return uri
    parts = urlsplit(uri)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def words_of(prompt: Sequence[Any]) -> str:
    """What the user wrote, with a name in the place of each file."""
    words = ""
    for block in prompt:
        if isinstance(block, schema.TextContentBlock):
            piece = block.text
        elif isinstance(block, schema.ResourceContentBlock | schema.EmbeddedResourceContentBlock):
            piece = _name(getattr(block, "resource", block).uri)
        else:
            continue
        words += f" {piece}" if words[-1:].strip() and piece[:1].strip() else piece
    return words.strip()


def _picture(data: str, name: str) -> str:
    try:
        return attachments.data_url(base64.b64decode(data), name)
    except (binascii.Error, ValueError):
        raise UsageError(f"{name} is damaged, so nothing was sent.") from None


def request_of(prompt: Sequence[Any], session: Session) -> Attached:
    """A link is only named, so the model reads it by a command, as any other file."""
    text, images = attachments.attach_mentioned(words_of(prompt), session)
    for block in prompt:
        resource = getattr(block, "resource", None)
        if isinstance(block, schema.ImageContentBlock):
            images += (_picture(block.data, "The picture"),)
        elif isinstance(resource, schema.BlobResourceContents):
            images += (_picture(resource.blob, _name(resource.uri)),)
        elif isinstance(resource, schema.TextResourceContents):
            name = _name(resource.uri)
            content, _ = attachments.as_text(resource.text.encode(errors="replace"), name)
            text = attach(text, name, content)
        elif isinstance(block, schema.AudioContentBlock):
            raise UsageError("bash-agent takes no sound, so nothing was sent.")
    if not (text or images):
        raise UsageError("There is no request.")
    return Attached(text, images)
