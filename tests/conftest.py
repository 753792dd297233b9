import gc
import signal

# A shell that starts the tests in the background makes them ignore SIGINT, and their children would inherit that.
# A handler is not inherited, so with this one the tests can press Ctrl-C on what they start.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # Or the garbage collector would walk every module and test, again and again.
    gc.freeze()
    gc.set_threshold(10_000)
