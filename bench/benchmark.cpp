#include "benchmark.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include <tenslet/tenslet.hpp>

namespace tenslet::bench {
namespace {

double bytes_of(const Shape& shape, DType dtype) {
  auto bytes = static_cast<double>(size_of(dtype));
  for (const std::int64_t size : shape) bytes *= static_cast<double>(size);
  return bytes;
}

/// Of one call's inputs and result.
double own_bytes(const Workload& workload, DType dtype) {
  const auto bytes_in = [&](const Argument& argument) {
    return bytes_of(argument.shape, argument.dtype.value_or(dtype));
  };
  double bytes = workload.state_bytes + bytes_in(workload.result);
  for (const Argument& input : workload.inputs) bytes += bytes_in(input);
  return bytes;
}

Tensor make_input(const Argument& argument, const Row& row) {
  if (argument.make) return argument.make();
  Tensor input = randn(argument.shape, row.dtype, row.device);
  if (argument.deviation != 1) input *= argument.deviation;
  if (argument.dtype) input = input.to(*argument.dtype);
  if (argument.requires_grad) input.set_requires_grad();
  return input;
}

/// Evenly spaced positions along the argument's sampled axes, the first and the last among them.
Tensor sampled(Tensor tensor, const Argument& argument) {
  for (int axis = 0; axis < argument.samples.size(); ++axis) {
    const std::int64_t size = tensor.size(axis);
    const std::int64_t count = argument.samples[axis];
    if (count == 0 || count >= size) continue;
    std::vector<std::int64_t> positions;
    positions.reserve(count);
    for (std::int64_t at = 0; at < count; ++at) positions.push_back(at * (size - 1) / (count - 1));
    tensor = index_select(tensor, axis, tenslet::tensor(positions, {}, tensor.device()));
  }
  return tensor;
}

}  // namespace

int call_count(const Row& row, const Workload& workload) {
  if (workload.updates_weights) return 1;
  const double bytes = own_bytes(workload, row.dtype);
  // Well past the cache's size, since it does not always evict its oldest line.
  double calls = std::ceil(2.5 * static_cast<double>(describe(row.device).cache_bytes) / bytes);
  const bool is_model = !workload.weights.empty();
  if (row.device.kind() == DeviceKind::cpu) {
    // A CPU needs a good part of a second for this much, beside which a warm input is nothing.
    calls = std::clamp(std::floor(2e10 / std::max(workload.flops, 1.0)), 1.0, std::max(calls, 1.0));
  } else {
    // Enough kernels that the gap between two replays does not count, if a gigabyte holds them.
    calls = std::max(calls, is_model ? 2 : std::clamp(std::floor(1e9 / bytes), 2.0, 32.0));
  }
  // A model's call is dozens of kernels, of which only the first reads the input.
  return static_cast<int>(std::min(calls, is_model ? 16.0 : 256.0));
}

Benchmark::Benchmark(const Row& row, const BenchmarkOptions& options) : row_(row) {
  // So that a row that was checked earlier is timed on the same values.
  manual_seed(0);
  workload_ = make_workload(row);
  for (Argument& input : workload_.inputs) input.deviation *= options.zeros ? 0 : 1;
  inputs_.resize(
      static_cast<std::size_t>(std::min(call_count(row, workload_), options.most_calls)));
  for (std::vector<Tensor>& inputs : inputs_) {
    for (const Argument& input : workload_.inputs) {
      inputs.push_back(make_input(input, row));
    }
  }

  replay_ = compile([this] {
    const SettingsScope precision(row_.settings.precision);
    const SettingsScope path(row_.settings.path);
    std::vector<Tensor> results;
    results.reserve(inputs_.size());
    for (const std::vector<Tensor>& inputs : inputs_) results.push_back(workload_.call(inputs));
    return results;
  });
  const std::int64_t before = stats(row.device).launches;
  replay_();
  synchronize(row.device);
  launches_ =
      static_cast<double>(stats(row.device).launches - before) / static_cast<double>(calls());
}

double Benchmark::bytes() const {
  double bytes = own_bytes(workload_, row_.dtype) - workload_.unread_bytes;
  for (const auto& [name, weight] : workload_.weights)
    bytes += bytes_of(weight.shape(), weight.dtype());
  return bytes;
}

double Benchmark::time_once() const {
  const Stream stream = current_stream(row_.device);
  // A GPU is kept busy while the host queues the timed replay, so that no launch latency counts.
  if (row_.device.kind() != DeviceKind::cpu) replay_();
  const Event start(stream);
  replay_();
  return Event(stream).seconds_since(start) / static_cast<double>(calls());
}

double Benchmark::median_time(double seconds) const {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  const auto elapsed = [&] { return std::chrono::duration<double>(Clock::now() - start).count(); };
  std::vector<double> times;
  while (times.size() < 3 || elapsed() < seconds) times.push_back(time_once());
  // The first quarter is the warm-up, in which the clocks settle.
  times.erase(times.begin(), times.begin() + std::ssize(times) / 4);
  const auto middle = times.begin() + std::ssize(times) / 2;
  std::ranges::nth_element(times, middle);
  return *middle;
}

Profile Benchmark::profile(double seconds) const {
  const double replays = seconds / (time_once() * static_cast<double>(calls()));
  Profile all = tenslet::profile([this] { replay_(); },
                                 {.repeats = static_cast<int>(std::clamp(replays / 2, 4.0, 20.0))});
  const std::size_t count = all.kernels.size() / inputs_.size();
  // Calls that share work, or end differently, are shown as they are.
  for (std::size_t at = 0; at < all.kernels.size(); ++at) {
    if (count * inputs_.size() != all.kernels.size()) return all;
    if (all.kernels[at].name != all.kernels[at % count].name) return all;
  }
  const double weight = 1 / static_cast<double>(calls());
  Profile one{.seconds = all.seconds * weight, .calls = all.calls};
  for (std::size_t at = 0; at < all.kernels.size(); ++at) {
    KernelProfile& kernel = all.kernels[at];
    kernel.seconds *= weight;
    for (KernelPart& part : kernel.parts) part.seconds *= weight;
    if (at < count) {
      one.kernels.push_back(kernel);
      continue;
    }
    KernelProfile& sum = one.kernels[at % count];
    sum.seconds += kernel.seconds;
    for (std::size_t part = 0; part < std::min(sum.parts.size(), kernel.parts.size()); ++part) {
      sum.parts[part].seconds += kernel.parts[part].seconds;
    }
  }
  return one;
}

NamedTensors Benchmark::sample() const {
  if (workload_.sample) return workload_.sample();
  NamedTensors tensors = workload_.weights;
  NamedTensors earlier_sums;
  if (workload_.updates_weights) {
    for (auto& [name, weight] : tensors) weight = weight.detach().to("cpu").clone();
    earlier_sums = workload_.gradient_sums();
  }
  tensors[workload_.result.name] = sampled(replay_().back(), workload_.result);
  if (workload_.updates_weights) {
    for (const auto& [name, sum] : workload_.gradient_sums()) {
      tensors[name + ".grad"] = sum - momentum * earlier_sums.at(name);
    }
  }
  for (std::size_t at = 0; at < workload_.inputs.size(); ++at) {
    const Argument& argument = workload_.inputs[at];
    const Tensor& input = inputs_.back()[at];
    tensors[argument.name] = sampled(input, argument);
    if (argument.requires_grad) tensors[argument.name + ".grad"] = sampled(input.grad(), argument);
  }
  return tensors;
}

}  // namespace tenslet::bench
