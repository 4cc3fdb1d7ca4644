// What forks and the end of the process mean to the back ends.
//
// `exit` destroys the static objects of drivers and compilers while other threads run on, and a
// thread that is inside one of them then crashes the process. So at its start, exit waits for
// those threads to come out, and others are held outside them until the process is gone.
#pragma once

namespace tenslet::runtime {

/// How many forks separate this process from the one that loaded the library.
int fork_depth();

/// Lives while a thread is inside a driver or a compiler. These may nest. The thread that is
/// exiting is never held, and no other for long, since a static object may be waiting to join it.
class DriverCall {
 public:
  DriverCall() noexcept;
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;
  ~DriverCall();
};

/// Call after loading a driver, so that exit is noticed before that driver shuts down, whichever
/// thread calls it. `finish`, if there is one, is then called once the drivers are empty.
void watch_for_exit(void (*finish)() = nullptr);

}  // namespace tenslet::runtime
