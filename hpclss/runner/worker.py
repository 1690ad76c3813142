"""A worker's side of an MPI job: it does what rank 0 asks, in order."""

import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from hpclss.runner.mailbox import LONGEST_PAUSE, Letter, Mailbox, Tag, pause
from hpclss.runner.stopping import also_stopping_when
from hpclss.runner.tasks import Outcome, Task, TaskFailure, describe_failure, execute

_TICKS_TO_TIDY_UP = 3  # that a task gets once the job is over, to reach a point where it can stop


def _next_letter(mailbox: Mailbox) -> Letter:
    longest_pause = LONGEST_PAUSE * min(max(mailbox.ranks / 2, 1), 50)  # many idle ranks must not crowd out rank 0
    idle_since = time.monotonic()
    mailbox.exchange()
    while not (mailbox.inbox and mailbox.inbox[0].is_whole):
        pause(idle_since, longest_pause)
        mailbox.exchange()
    return mailbox.inbox.popleft()


def _say_goodbye(mailbox: Mailbox) -> None:
    mailbox.send(Tag.GOODBYE, [0])
    mailbox.finish_sending()


def _obey(mailbox: Mailbox, rank: int) -> Any:
    tasks: Sequence[Task] = ()
    while (letter := _next_letter(mailbox)).tag != Tag.FINISH:
        if letter.tag == Tag.CALL:
            letter.contents()()
        elif letter.tag == Tag.DEFINE:
            tasks = letter.contents()
        elif letter.tag == Tag.RUN:
            outcome: Outcome | TaskFailure
            try:
                order = letter.contents()
                outcome = execute(order if isinstance(order, Task) else tasks[order])
            except Exception as error:
                outcome = TaskFailure(describe_failure(error, rank))
            mailbox.send(Tag.OUTCOME, [0], outcome)
    _say_goodbye(mailbox)
    return letter.contents()


def serve(mailbox: Mailbox, rank: int, leave: Callable[[Any], NoReturn] | None) -> Any:
    """Run tasks until rank 0 says how the job ended, and return that.

    Args:
        leave: Ends the process with that ending, from another thread, if an unwanted task is still running then.
    """
    over_since = None

    def is_unwanted() -> bool:
        return any(letter.tag in (Tag.FORGET, Tag.FINISH) for letter in mailbox.inbox.copy())

    def check() -> None:
        nonlocal over_since
        endings = [letter for letter in mailbox.inbox.copy() if letter.tag == Tag.FINISH and letter.is_whole]
        if endings:
            over_since = over_since or mailbox.now
            if mailbox.now - over_since > _TICKS_TO_TIDY_UP * mailbox.timeouts.tick:
                _say_goodbye(mailbox)
                if leave:
                    leave(endings[0].contents())
        elif mailbox.silence(0) > mailbox.timeouts.job:
            mailbox.give_up(f"{mailbox.describe([0])} did not answer for {mailbox.timeouts.job:.0f} s")

    with mailbox.watched(check), also_stopping_when(is_unwanted):
        return _obey(mailbox, rank)
