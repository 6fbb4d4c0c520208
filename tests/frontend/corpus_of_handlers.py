"""Programs that take a list to log to, and use `try` or `with`."""
# ruff: noqa

import abc
import contextlib
import dataclasses
import sys


class Manager:
    def __init__(self, log, name, suppress=False):
        self.log, self.name, self.suppress = log, name, suppress
        self.__exit__ = None  # Only the type's counts.

    def __enter__(self):
        self.log.append(f"enter {self.name}")
        return self.name

    def __exit__(self, kind, error, traceback):
        self.log.append((self.name, kind, repr(error), traceback is None, repr(sys.exception())))
        return self.suppress


def handled():
    return repr(sys.exception())


def program_every_clause(log):
    for divisor in (1, 0, "a", None):
        try:
            log.append(1 / divisor if divisor is not None else [][0])
        except (ZeroDivisionError, OSError) as error:
            log.append((repr(error), handled()))
        except TypeError:
            log.append(handled())
        else:
            log.append("else")
        finally:
            log.append(handled())


def program_error_in_else_is_not_caught(log):
    try:
        pass
    except KeyError:
        log.append("caught")
    else:
        raise KeyError(1)


def program_name_is_unbound_after_except(log):
    error = 1
    try:
        raise KeyError
    except BaseException as error:
        pass
    return error


def program_nested_handlers_restore_the_handled_exception(log):
    try:
        raise KeyError(1)
    except KeyError:
        try:
            raise ValueError(2)
        except:
            log.append(handled())
        log.append(handled())
        raise


def program_context_survives_cleanups(log):
    try:
        raise KeyError("outer")
    except KeyError:
        try:
            try:
                raise ValueError("middle")
            except ValueError as error:
                raise OSError("inner")
        except TypeError:
            pass
        finally:
            log.append(handled())


def program_context_is_suppressed(log):
    try:
        1 / 0
    except ZeroDivisionError:
        raise KeyError from None


def program_jumps_through_finally(log):
    for n in range(5):
        try:
            try:
                if n == 0:
                    continue
                if n == 1:
                    raise KeyError
                if n == 2:
                    return "overridden"
                break
            finally:
                log.append(n)
                if n in (1, 2):
                    raise OSError
        except OSError:
            continue
        finally:
            log.append(handled())
    try:
        return n
    finally:
        n = "too late"


def program_jumps_out_of_except(log):
    while True:
        try:
            raise KeyError(len(log))
        except KeyError as error:
            log.append(handled())
            if len(log) < 2:
                continue
            break
    log.append(handled())
    for _ in "a":
        try:
            raise OSError
        except OSError as error:
            return error, handled()


def program_error_in_finally_replaces_a_return(log):
    try:
        try:
            return 1
        finally:
            log.append("once")
            raise KeyError
    except KeyError:
        return 2


def program_failed_update_keeps_the_old_value(log):
    x = 1
    try:
        x += 1
        x += "a"
    except TypeError:
        return x


def program_failed_comprehension_keeps_the_outer_variable(log):
    x = "outer"
    try:
        [1 / x for x in (1, 0)]
    except ZeroDivisionError:
        return x


def program_errors_from_syntax(log):
    for attempt in range(4):
        try:
            if attempt == 0:
                dict(a=1, **{"a": 2})
            elif attempt == 1:
                a, b = attempt
            elif attempt == 2:
                with attempt:
                    log.append("entered")
            else:
                {**[(1, 2)]}
        except Exception as error:
            log.append(type(error))


class Virtual(Exception, metaclass=abc.ABCMeta):
    pass


Virtual.register(KeyError)


def program_matching_is_not_isinstance(log):
    try:
        raise KeyError
    except Virtual:
        log.append("virtual")
    except (KeyError, (OSError,)):
        log.append("nested")


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    pass


def program_frozen_exception(log):
    try:
        raise Frozen()
    finally:
        log.append(handled())


def program_stop_iteration_passes_through(log):
    try:
        next(iter(()))
    finally:
        log.append(handled())


def program_with(log):
    with Manager(log, "a") as a, Manager(log, "b", suppress=True):
        log.append(a)
        raise KeyError(a)
    for n in range(3):
        with Manager(log, n):
            if n == 0:
                continue
            break
    with Manager(log, "c", suppress=True) as (too, many):
        log.append("unreachable")
    with Manager(log, "d"):
        return log.append("result")


def program_with_lets_an_error_through(log):
    with contextlib.suppress(OSError), Manager(log, "a"):
        raise KeyError(1)
