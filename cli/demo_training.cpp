#include "demo_training.hpp"

#include <chrono>
#include <random>

#include <tenslet/models/gpt2.hpp>
#include <tenslet/tenslet.hpp>

namespace tenslet::cli {
namespace {

constexpr std::int64_t steps = 150;
constexpr std::int64_t batch = 32;
constexpr std::int64_t symbols = 16;
/// A sequence has this many random symbols, and then the same backwards.
constexpr std::int64_t half = 6;

Tensor random_batch(std::mt19937& random, Device device) {
  std::vector<std::int32_t> ids(batch * 2 * half);
  for (auto row = ids.begin(); row != ids.end(); row += 2 * half) {
    std::generate_n(row, half, [&] { return random() % symbols; });
    std::reverse_copy(row, row + half, row + half);
  }
  return tensor(ids, Shape{batch, 2 * half}, device);
}

}  // namespace

TrainingReport train_to_reverse(Device device) {
  manual_seed(0);
  const models::Gpt2 model({.vocabulary = symbols,
                            .positions = 2 * half,
                            .width = 64,
                            .layers = 2,
                            .heads = 2,
                            .embedding_dropout = 0,
                            .attention_dropout = 0,
                            .residual_dropout = 0},
                           {.device = device});
  const optim::AdamW optimizer(model.parameters(), {.lr = 3e-3});
  const auto step = compile([&](const Tensor& ids) {
    // Only the second half can be predicted.
    const Tensor loss = cross_entropy(model(ids).slice(1, half - 1, -1), ids.slice(1, half));
    loss.backward();
    optimizer.step({.max_grad_norm = 1.0});
    optimizer.zero_grad();
    return loss.detach();
  });

  std::mt19937 random(0);
  TrainingReport report{.steps = steps, .first_loss = step(random_batch(random, device)).item()};
  const auto start = std::chrono::steady_clock::now();
  for (std::int64_t taken = 2; taken < steps; ++taken) step(random_batch(random, device));
  const Stats before = stats(device);
  const Tensor loss = step(random_batch(random, device));
  const Stats after = stats(device);
  report.last_loss = loss.item();
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  report.counts = {.uploads = after.uploads - before.uploads,
                   .downloads = after.downloads - before.downloads,
                   .launches = after.launches - before.launches};
  return report;
}

}  // namespace tenslet::cli
