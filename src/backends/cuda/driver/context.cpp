#include "backends/cuda/driver/context.hpp"

#include <string_view>

#include "base/check.hpp"

namespace tenslet::cuda {

Context::Context(std::shared_ptr<const Driver> driver, CUdevice device)
    : driver_(std::move(driver)), device_(device) {
  const runtime::DriverCall call;
  driver_->retain_context(&handle_, device_);
  runtime::watch_for_exit();
}

Context::~Context() { driver_->release_context.attempt(device_); }

void Context::note_loss(const char* cause, const char* reason) const noexcept {
  if (const std::lock_guard lock(loss_mutex_); !is_lost_) {
    std::string_view(reason).copy(loss_.data(), loss_.size() - 1);
    cause_ = cause;
    is_lost_ = true;
  }
}

void Context::lose(const char* reason) const {
  note_loss("a launch was refused", reason);
  report_loss();
}

void Context::report_loss() const {
  fail<DeviceError>("the CUDA device is lost, since {}: {}", cause_, loss_.data());
}

Current::Current(const Context& context) : driver_(context.driver()) {
  require<DeviceError>(!context.is_inherited(),
                       "CUDA: the child of a fork cannot use a card that its parent has used");
  context.check_not_lost();
  CUcontext found = nullptr;
  driver_.get_context(&found);
  has_pushed_ = found != context.handle();
  if (has_pushed_) driver_.push_context(context.handle());
}

}  // namespace tenslet::cuda
