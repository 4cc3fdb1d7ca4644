#include <tenslet/settings.hpp>

namespace tenslet {
namespace {

thread_local constinit Settings settings;
thread_local constinit bool grad_enabled = true;

}  // namespace

Settings current_settings() { return settings; }

SettingsScope::SettingsScope(Precision precision) : previous_(settings) {
  settings.precision = precision;
}

SettingsScope::SettingsScope(KernelPath path) : previous_(settings) { settings.path = path; }

SettingsScope::~SettingsScope() { settings = previous_; }

bool is_grad_enabled() { return grad_enabled; }

GradScope::GradScope(bool enabled) : previous_(grad_enabled) { grad_enabled = enabled; }

GradScope::~GradScope() { grad_enabled = previous_; }

}  // namespace tenslet
