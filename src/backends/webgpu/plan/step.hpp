// One dispatch: a file of shaders/, the constants that it is rendered with, and its parameters.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "backends/webgpu/plan/space.hpp"
#include "backends/webgpu/plan/target.hpp"
#include "backends/webgpu/plan/template.hpp"

namespace tenslet::webgpu {

/// An operand as one step reaches it, through the functions of shaders/accessors.wgsl.
struct Accessor {
  /// What the binding is an array of. An output's is never wider than what one thread owns, so
  /// narrow elements that do not fill their words go through atomics, or through f16.
  enum class Unit : std::uint8_t { packet, word, atomic, f16 };

  std::string name;
  DType dtype = float32;
  /// Of its first element.
  Place place;
  std::int64_t bytes = 0;
  bool is_written = false;
  Unit unit = Unit::word;
  /// The parameter that is told, at launch, how far into its binding it starts.
  std::size_t start_parameter = 0;
};

/// How the threads of a workgroup form teams: see shaders/team.wgsl. Both are powers of two.
struct Teams {
  std::int64_t members = 1;
  std::int64_t spacing = 1;
};

/// Work is estimated in floating-point operations. These are what it costs a thread to load or
/// store one packet, at five operations to a byte, and to run one instruction on it.
inline constexpr double packet_access_work = 80;
inline constexpr double packet_instruction_work = 32;

class Step {
 public:
  /// A parameter that takes one of the launch's scalars.
  struct Scalar {
    std::size_t parameter = 0;
    int number = 0;
  };

  /// Gives the shader an accessor for each operand of `piece`, and for each label
  /// `along_LABEL(index)` and `p.LABEL_count`. The name is for dumps.
  Step(std::string name, std::string_view shader, const Space& piece, const Target& target);

  /// For a step whose operands have no axes in common, and so no labels.
  void add_accessor(const Space& piece, const Operand& operand);

  /// Sets a constant of the template. Each value makes another pipeline, so no size that varies
  /// with the number of tokens belongs here.
  void define(std::string name, Constant value);
  /// Adds `p.NAME`, a u32. A negative value is kept as its bits.
  void add_parameter(std::string_view name, std::int64_t value);
  /// Adds `p.scalar0` and so on, for the launch's first scalars.
  void add_scalars(int count);
  /// Adds `p.NAME`, for any one of them.
  void add_scalar(std::string_view name, int number);
  /// Says that so many of the launch's scalars come before those that were numbered so far.
  void skip_scalars(int count);
  /// Binds the stream's `IndexFault`, for shaders/indices.wgsl.
  void add_fault();

  /// Throws UnsupportedError if the device has less workgroup memory than `workgroup_bytes`, which
  /// wgpu would not notice.
  void set_grid(std::int64_t groups, std::int64_t threads, std::int64_t workgroup_bytes = 0);
  /// A grid of `count` teams.
  void set_teams(std::int64_t count, Teams teams);

  /// Says that each thread visits this many packets of every operand, and not just one.
  void set_packets_per_thread(std::int64_t packets) { packets_per_thread_ = packets; }
  /// Says that each of those packets also goes through an expression of this length.
  void set_instructions(std::int64_t count) { instructions_ = count; }
  /// Says what a workgroup does besides, as in a product's main loop.
  void set_main_loop_work(double work) { main_loop_work_ = work; }

  /// An estimate of the whole dispatch's cost, in floating-point operations.
  double work() const { return workgroup_work() * static_cast<double>(groups_); }
  /// Appends this step to `steps`, as consecutive ranges of its workgroups that each stay within
  /// `Target::max_dispatch_work`. Throws UnsupportedError if one workgroup alone is past that.
  void append_bounded(std::vector<Step>& steps) &&;

  const std::string& name() const { return name_; }
  const Target& target() const { return target_; }
  const Constants& constants() const { return constants_; }
  const std::vector<Accessor>& accessors() const { return accessors_; }
  const std::vector<std::uint32_t>& parameters() const { return parameters_; }
  const std::vector<Scalar>& scalars() const { return scalars_; }
  std::array<std::uint32_t, 2> grid() const { return grid_; }

 private:
  double workgroup_work() const;
  /// Makes the dispatch run `count` of the workgroups, from number `first`.
  void set_range(std::int64_t first, std::int64_t count);
  void add_label(const Space& piece, Label label);
  void append(const std::string& list, std::string_view word);

  std::string name_;
  Target target_;
  Constants constants_;
  std::vector<Accessor> accessors_;
  std::vector<std::uint32_t> parameters_;
  std::vector<Scalar> scalars_;
  std::array<std::uint32_t, 2> grid_{};
  /// The first of the three parameters that `set_range` fills in.
  std::size_t range_parameters_ = 0;
  std::int64_t groups_ = 0;
  std::int64_t threads_ = 0;
  std::int64_t packets_per_thread_ = 1;
  std::int64_t instructions_ = 0;
  double main_loop_work_ = 0;
};

/// WGSL's type for a packet of `dtype` as it lies in memory.
std::string_view packet_type(DType dtype);

/// How many packets of four hold `count` elements.
constexpr std::int64_t packets_in(std::int64_t count) { return (count + 3) / 4; }

/// The least power of two that is at least `wanted`, but no more than `most`, which is one too.
std::int64_t power_of_two(std::int64_t wanted, std::int64_t most);

}  // namespace tenslet::webgpu
