from stanch.model.errors import StanchError


class WorkerError(StanchError):
    """A worker died during the call, none could be loaded, or what the model raised cannot be raised here."""


class BudgetError(StanchError):
    """The model does not fit in the budget even when it is fresh."""


class OverloadedError(StanchError):
    """The queue is full. The call was not run."""


class RemoteTraceback(Exception):
    """The cause of an exception that was raised in a worker: its traceback there."""
