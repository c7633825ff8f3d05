"""The wall time of a call, with the GPU's queued work."""

import time

import torch


def time_call(function, *arguments):
    """Return the result and the seconds."""
    synchronize = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    synchronize()
    started, result = time.perf_counter(), function(*arguments)
    synchronize()
    return result, time.perf_counter() - started
