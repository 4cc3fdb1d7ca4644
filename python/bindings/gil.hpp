// The GIL, in a way that is safe while the interpreter exits.
//
// Before 3.14, Python ends a daemon thread that asks for the GIL at that time by unwinding its
// stack. That aborts the process at the first destructor or `catch (...)`, so such a thread is made
// to sleep until the process is gone, as later versions do themselves.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace tenslet::python {

/// Calls something that may ask for the GIL, as any Python code does from time to time.
template <class Function>
auto without_being_unwound(const Function& function) {
  try {
    return function();
  } catch (abi::__forced_unwind&) {
    while (true) ::pause();
  }
}

/// Lets go of the GIL while it lives.
class Unlocked {
 public:
  Unlocked() : state_(PyEval_SaveThread()) {}
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked() {
    without_being_unwound([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_;
};

/// Holds the GIL while it lives.
class Locked {
 public:
  Locked() : state_(without_being_unwound(PyGILState_Ensure)) {}
  Locked(const Locked&) = delete;
  Locked& operator=(const Locked&) = delete;
  ~Locked() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_;
};

/// For a long call that runs without the GIL. Throws what a signal's handler raises, as for Ctrl-C.
inline void check_signals() {
  const Locked locked;
  if (without_being_unwound(PyErr_CheckSignals) != 0) throw nanobind::python_error();
}

}  // namespace tenslet::python
