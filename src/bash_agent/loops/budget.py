"""What one turn may use: `--max-steps` and `--max-cost`."""

from collections.abc import Callable

from bash_agent.errors import StepLimitError
from bash_agent.wording.text import counted, format_dollars

_WARNED_STEPS = 10
GoOn = Callable[[int], bool]
"""Asks the user whether the turn may take that many steps once more."""


class TurnBudget:
    def __init__(
        self, max_steps: int, max_cost: float | None, spent: Callable[[], float], go_on: GoOn | None
    ) -> None:
        """`spent` gives a sum of dollars that only grows."""
        self._max_steps, self._max_cost, self._spent, self._go_on = max_steps, max_cost, spent, go_on
        self._warning = ""
        self.start()

    def start(self, dollars: float = 0) -> None:
        """A turn that is taken up again has already cost some `dollars`."""
        self.steps_taken, self._spent_before = 0, self._spent() - dollars

    def take_step(self) -> None:
        """Raises unless the model may be asked once more."""
        if self._max_cost and (cost := round(self._spent() - self._spent_before, 10)) >= self._max_cost:
            raise StepLimitError(
                f"Stopped at a cost of {format_dollars(cost)} without an answer. --max-cost raises the limit."
            )
        if self.steps_taken >= self._max_steps:
            if not (self._go_on and self._go_on(self._max_steps)):
                raise StepLimitError(
                    f"Stopped after {self._max_steps} steps without an answer. --max-steps raises the limit."
                )
            self.steps_taken = 0
        self.steps_taken += 1
        left, self._warning = self._max_steps - self.steps_taken, ""
        if left == 1:
            self._warning = (
                "Only 1 step is left before the step limit. Answer now: say what is done and what is left."
            )
        elif left and left == min(self._max_steps // 4, _WARNED_STEPS):
            self._warning = (
                f"Only {counted(left, 'step')} are left before the step limit. Finish what matters most."
            )

    def take_warnings(self) -> list[str]:
        """For the model, with the next result."""
        warning, self._warning = self._warning, ""
        return [warning] if warning else []
