#pragma once

#include <cstdint>

#include <tenslet/export.hpp>

namespace tenslet {

/// How a matmul multiplies float32 operands. `tf32` allows, and never obliges, a device to keep
/// only ten bits of each operand's mantissa. Sums are in float32 either way.
enum class Precision : std::uint8_t { exact, tf32 };

/// The families of CUDA matmul and attention kernels, fastest first. Other devices have one.
enum class KernelPath : std::uint8_t { sm90, mma, simt };

/// What a thread's operations assume unless a call says otherwise.
struct Settings {
  Precision precision = Precision::exact;
  /// The fastest family that may be used. Lower it to run what an older card would.
  KernelPath path = KernelPath::sm90;

  friend bool operator==(const Settings&, const Settings&) = default;
};

TENSLET_API Settings current_settings();

/// Changes one of this thread's settings while the scope lives.
class TENSLET_API SettingsScope {
 public:
  explicit SettingsScope(Precision precision);
  explicit SettingsScope(KernelPath path);
  SettingsScope(const SettingsScope&) = delete;
  SettingsScope& operator=(const SettingsScope&) = delete;
  ~SettingsScope();

 private:
  Settings previous_;
};

/// Whether this thread's operations record what `Tensor::backward` needs. They do at first.
TENSLET_API bool is_grad_enabled();

/// Enables or disables gradients on this thread while the scope lives.
class TENSLET_API GradScope {
 public:
  explicit GradScope(bool enabled);
  GradScope(const GradScope&) = delete;
  GradScope& operator=(const GradScope&) = delete;
  ~GradScope();

 private:
  bool previous_;
};

/// For inference, and for changing parameters in place.
class NoGradScope : public GradScope {
 public:
  NoGradScope() : GradScope(false) {}
};

}  // namespace tenslet
