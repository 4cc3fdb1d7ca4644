#include "http/descriptor.hpp"

#include <fmt/core.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include <tenslet/error.hpp>

namespace tenslet::server {

void fail_to(std::string_view action) {
  throw Error(fmt::format("cannot {}: {}", action, std::generic_category().message(errno)));
}

Descriptor::Descriptor(int number, std::string_view action) : number_(number) {
  if (number < 0) fail_to(action);
}

Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

Wakeup::Wakeup() : event_(::eventfd(0, EFD_CLOEXEC), "make an event") {}

void Wakeup::signal() const { ::eventfd_write(event_.get(), 1); }

void Wakeup::wait() const {
  eventfd_t count = 0;
  while (::eventfd_read(event_.get(), &count) != 0 && errno == EINTR) {
  }
}

}  // namespace tenslet::server
