#include "ctrl_c.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>

#include "files.hpp"

namespace tenslet::cli {
namespace {

constinit int presses = -1;

}  // namespace

void catch_ctrl_c(bool and_sigterm) {
  presses = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (presses < 0) fail_to("wait for", "Ctrl-C");
  struct sigaction action {};
  action.sa_handler = [](int) { ::eventfd_write(presses, 1); };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  if (and_sigterm) sigaction(SIGTERM, &action, nullptr);
}

bool is_ctrl_c_pressed() {
  pollfd event{.fd = presses, .events = POLLIN, .revents = 0};
  return ::poll(&event, 1, 0) > 0;
}

void forget_ctrl_c() {
  eventfd_t count = 0;
  ::eventfd_read(presses, &count);
}

int ctrl_c_descriptor() { return presses; }

}  // namespace tenslet::cli
