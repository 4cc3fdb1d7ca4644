#include <tenslet/settings.hpp>

namespace tenslet {
namespace {

thread_local constinit Settings settings;

}  // namespace

Settings current_settings() { return settings; }

SettingsScope::SettingsScope(Precision precision) : previous_(settings) {
  settings.precision = precision;
}

SettingsScope::SettingsScope(KernelPath path) : previous_(settings) { settings.path = path; }

SettingsScope::~SettingsScope() { settings = previous_; }

}  // namespace tenslet
