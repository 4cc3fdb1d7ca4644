#include "embedding/trainer.hpp"

#include <malloc.h>

#include <cstdlib>

namespace tenslet::testing {
namespace {

bool is_set_to(const char* name, std::string_view value) {
  const char* setting = std::getenv(name);
  return setting != nullptr && setting == value;
}

nn::Embedding seeded_table() {
  manual_seed(7);
  return nn::Embedding({.count = Model::words, .width = Model::width});
}

std::vector<Tensor> of_rank(const Model& model, int rank) {
  std::vector<Tensor> chosen = model.parameters();
  std::erase_if(chosen, [&](const Tensor& parameter) { return parameter.rank() != rank; });
  return chosen;
}

}  // namespace

Bytes bytes_of(const Tensor& tensor) {
  Bytes bytes(tensor.numel() * size_of(tensor.dtype()));
  tensor.read(bytes);
  return bytes;
}

Bytes joined_bytes(std::initializer_list<NamedTensors> parts) {
  Bytes all;
  for (const NamedTensors& part : parts) {
    for (const auto& [name, value] : part) {
      const Bytes bytes = bytes_of(value);
      all.insert(all.end(), bytes.begin(), bytes.end());
    }
  }
  return all;
}

bool is_thorough() { return is_set_to("TENSLET_THOROUGH", "1"); }

bool has_values() { return !is_set_to("TENSLET_VALUES", "0"); }

std::int64_t heap_bytes() {
  const struct mallinfo2 heap = ::mallinfo2();
  return static_cast<std::int64_t>(heap.uordblks + heap.hblkhd);
}

std::int64_t settled_bytes() {
  synchronize();
  release_cached_memory();
  return stats().bytes_in_use + reserved_bytes();
}

Model::Model()
    : table_(add_module("table", seeded_table())),
      block_(add_module("block", nn::EncoderBlock({.width = width, .heads = 2, .hidden = width}))) {
}

Tensor Model::operator()(const Tensor& ids) const {
  return linear(block_(table_(ids)), table_.weight());
}

Tensor Model::batch(int number) {
  std::vector<int> ids(8);
  for (int at = 0; at < 8; ++at) ids[at] = (number + 5 * at) % static_cast<int>(words);
  return tensor(ids, Shape{2, 4});
}

std::string to_string(Regime regime) {
  return std::string(regime.is_compiled ? "compiled" : "eager") +
         (regime.earlier_steps == 0 ? "_first" : "_later");
}

Trainer::Trainer(Regime regime)
    : optimizer_(of_rank(model_, 2), {.lr = 0.01}),
      run_([this](const Tensor& ids) { return run(ids); }) {
  optimizer_.add_group(of_rank(model_, 1), {.lr = 0.02});
  if (regime.is_compiled) run_ = compile([this](const Tensor& ids) { return run(ids); });
  while (taken_ < regime.earlier_steps) step();
}

Tensor Trainer::run(const Tensor& ids) const {
  optimizer_.zero_grad();
  const Tensor loss = cross_entropy(dropout(model_(ids), 0.1), ids);
  loss.backward();
  // Nothing that can fail comes after the step.
  Tensor detached = loss.detach();
  optimizer_.step({.max_grad_norm = 1});
  return detached;
}

Tensor Trainer::step() {
  manual_seed(taken_);
  Tensor loss = run_(Model::batch(taken_));
  ++taken_;
  return loss;
}

Bytes Trainer::state() const {
  return joined_bytes({model_.state_dict(), optimizer_.state_dict()});
}

}  // namespace tenslet::testing
