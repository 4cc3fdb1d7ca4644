#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>

#include <tenslet/tenslet.hpp>

#include "command.hpp"
#include "demo_training.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using Clock = std::chrono::steady_clock;

// The sizes of all-MiniLM-L6-v2.
constexpr int layers = 6;
constexpr nn::EncoderBlock::Options block_options{
    .width = 384, .heads = 12, .hidden = 1536, .norm_first = false};
constexpr std::int64_t batch = 8;
constexpr std::int64_t length = 128;

class Encoder : public nn::Module {
 public:
  explicit Encoder(const nn::Init& init) {
    for (int layer = 0; layer < layers; ++layer) {
      blocks_.push_back(add_module(std::to_string(layer), nn::EncoderBlock(block_options, init)));
    }
  }

  Tensor operator()(Tensor x) const {
    for (const nn::EncoderBlock& block : blocks_) x = block(x);
    return x;
  }

 private:
  std::vector<nn::EncoderBlock> blocks_;
};

struct Report {
  Device device;
  DType dtype;
  double first_seconds = 0;
  double median_seconds = 0;
  /// Of one run, from the host and back.
  Stats counts;
  /// The root mean square of the difference from the reference, over that of the reference.
  double error = 0;

  /// Halves round after every kernel, by up to 2^-11 or 2^-8. float32 differs by its order of sums.
  double tolerance() const { return dtype == float32 ? 2e-5 : dtype == float16 ? 4e-3 : 3e-2; }
  bool passed() const { return error <= tolerance(); }
};

template <class Work>
double seconds_for(const Work& work) {
  const Clock::time_point start = Clock::now();
  work();
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// Takes at least three samples, and then stops after a hundred, or after half a second.
template <class Work>
double median_seconds_for(const Work& work) {
  std::vector<double> samples;
  for (double total = 0; samples.size() < 3 || (samples.size() < 100 && total < 0.5);) {
    total += samples.emplace_back(seconds_for(work));
  }
  std::ranges::sort(samples);
  return samples[samples.size() / 2];
}

Report measure(Device device, DType dtype) {
  manual_seed(0);
  const Encoder reference({.device = "cpu"});
  Encoder encoder({.dtype = dtype, .device = device, .fill = false});
  encoder.load_state_dict(reference.state_dict());
  const Tensor input = randn({batch, length, block_options.width}, dtype, "cpu");
  std::vector<std::byte> input_bytes(input.numel() * size_of(dtype));
  std::vector<std::byte> output_bytes(input_bytes.size());
  input.read(input_bytes);

  auto forward = compile([&](const Tensor& x) { return encoder(x); });
  const auto upload = [&] { return from_bytes(input_bytes, input.shape(), dtype, device); };
  const auto round_trip = [&] { forward(upload()).read(output_bytes); };

  Report report{device, dtype};
  report.first_seconds = seconds_for(round_trip);
  const Stats before = stats(device);
  round_trip();
  const Stats after = stats(device);
  report.counts = {.uploads = after.uploads - before.uploads,
                   .downloads = after.downloads - before.downloads,
                   .launches = after.launches - before.launches};

  const Tensor resident = upload();
  report.median_seconds = median_seconds_for([&] {
    forward(resident);
    synchronize(device);
  });

  const Tensor expected = reference(input.to(float32));
  const Tensor difference = from_bytes(output_bytes, input.shape(), dtype, "cpu") - expected;
  report.error = sqrt(sum(difference * difference) / sum(expected * expected)).item();
  return report;
}

void print_json(const Report& report, const TrainingReport& training) {
  using Json = nlohmann::ordered_json;
  const Json json{{"device", to_string(report.device)},
                  {"name", describe(report.device).name},
                  {"dtype", to_string(report.dtype)},
                  {"layers", layers},
                  {"width", block_options.width},
                  {"heads", block_options.heads},
                  {"batch", batch},
                  {"length", length},
                  {"first_run_seconds", report.first_seconds},
                  {"run_seconds", report.median_seconds},
                  {"uploads", report.counts.uploads},
                  {"downloads", report.counts.downloads},
                  {"launches", report.counts.launches},
                  {"relative_error", report.error},
                  {"tolerance", report.tolerance()},
                  {"training",
                   {{"steps", training.steps},
                    {"seconds", training.seconds},
                    {"first_loss", training.first_loss},
                    {"last_loss", training.last_loss},
                    {"uploads", training.counts.uploads},
                    {"downloads", training.counts.downloads},
                    {"launches", training.counts.launches}}},
                  {"passed", report.passed() && training.passed()}};
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_text(const Report& report) {
  const Stats& counts = report.counts;
  fmt::print(
      "Model       a transformer encoder with random weights: {} layers, width {}, {} heads\n",
      layers, block_options.width, block_options.heads);
  fmt::print("Input       {} sequences of {} tokens, in {}\n", batch, length,
             to_string(report.dtype));
  fmt::print("Device      {} ({})\n", to_string(report.device),
             printable(describe(report.device).name));
  fmt::print("First run   {:.3f} s, with tracing and compiling\n", report.first_seconds);
  fmt::print("Later runs  {:.3f} ms, or {:.0f} tokens a second\n", report.median_seconds * 1e3,
             batch * length / report.median_seconds);
  fmt::print("Each run    {}, {}, {}\n", count_of(counts.uploads, "upload"),
             count_of(counts.launches, "kernel"), count_of(counts.downloads, "download"));
  fmt::print(
      "Check       {}: relative error {:.1e} against uncompiled float32 on the CPU (limit "
      "{:.0e})\n",
      report.passed() ? "passed" : "FAILED", report.error, report.tolerance());
}

void print_text(const TrainingReport& training) {
  const Stats& counts = training.counts;
  fmt::print("\nTraining    a two-layer GPT learns to reverse sequences, with AdamW in float32\n");
  fmt::print("Loss        from {:.3f} to {:.3f} in {} steps and {:.2f} s: {}\n",
             training.first_loss, training.last_loss, training.steps, training.seconds,
             training.passed() ? "passed" : "FAILED");
  fmt::print("Each step   {}, {}, {}\n", count_of(counts.uploads, "upload"),
             count_of(counts.launches, "kernel"), count_of(counts.downloads, "download"));
}

int run(const SharedOptions& shared) {
  const Device device = shared.device();
  const Report report =
      measure(device, shared.dtype(device.kind() == DeviceKind::cpu ? float32 : float16));
  if (!shared.json) print_text(report);
  const TrainingReport training = train_to_reverse(device);
  if (shared.json) {
    print_json(report, training);
  } else {
    print_text(training);
  }
  if (report.passed() && training.passed()) return exit_success;
  note(report.passed() ? "training did not lower the loss" : "the result does not match the CPU's");
  return exit_failure;
}

}  // namespace

Command demo_command() {
  return {.name = "demo",
          .summary = "Run an encoder and check it against the CPU, then train a small transformer",
          .epilog = "Downloads nothing. The default --dtype is f16 on a GPU, and f32 on the CPU.",
          .run = run};
}

}  // namespace tenslet::cli
