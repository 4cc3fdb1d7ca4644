// GPT-2's rows: a whole training step, and decoding one token.
#include <random>

#include <tenslet/models/gpt2.hpp>
#include <tenslet/tenslet.hpp>

#include "workload.hpp"

namespace tenslet::bench {
namespace {

/// From the row's first four sizes.
models::Gpt2 make_model(const Row& row, std::int64_t positions) {
  return models::Gpt2({.vocabulary = row.sizes[3],
                       .positions = positions,
                       .width = row.sizes[1],
                       .layers = row.sizes[0],
                       .heads = row.sizes[2],
                       .embedding_dropout = 0,
                       .attention_dropout = 0,
                       .residual_dropout = 0},
                      {.dtype = row.dtype, .device = row.device});
}

std::vector<std::int32_t> random_ids(std::int64_t count, std::int64_t vocabulary) {
  std::mt19937 random(0);
  std::vector<std::int32_t> ids(count);
  for (std::int32_t& id : ids) id = static_cast<std::int32_t>(random() % vocabulary);
  return ids;
}

/// Of the forward pass, for one token that attends to `keys`.
double token_flops(const models::Gpt2Config& config, std::int64_t keys) {
  return 2 * static_cast<double>(config.width) *
         static_cast<double>(config.layers * (12 * config.width + 2 * keys) + config.vocabulary);
}

}  // namespace

Workload gpt2_step_workload(const Row& row) {
  const std::int64_t batch = row.sizes[4];
  const std::int64_t length = row.sizes[5];
  const models::Gpt2 model = make_model(row, length);
  const optim::AdamW optimizer(model.parameters(), {.lr = 1e-4});
  NamedTensors weights = model.state_dict();
  const Tensor ids = weights["ids"] =
      tensor(random_ids(batch * (length + 1), row.sizes[3]), Shape{batch, length + 1}, row.device);
  return {
      .result = {"result", {batch, length}},
      .weights = weights,
      .flops = 3 * token_flops(model.config(), length / 2) * static_cast<double>(batch * length),
      .call =
          [=](const std::vector<Tensor>&) {
            const Tensor losses = cross_entropy(model(ids.slice(1, 0, -1)), ids.slice(1, 1),
                                                {.reduction = Reduction::none});
            mean(losses).backward();
            optimizer.step({.max_grad_norm = 1.0});
            optimizer.zero_grad();
            return losses.detach();
          },
      .updates_weights = true,
      .gradient_sums =
          [=] {
            NamedTensors sums = state_by_name(optimizer, "exp_avg", model);
            for (auto& [name, average] : sums) average /= 1 - momentum;
            return sums;
          }};
}

Workload gpt2_token_workload(const Row& row) {
  const std::int64_t earlier = row.sizes[4];
  const models::Gpt2 model = make_model(row, 2 * earlier);
  const std::vector<std::int32_t> ids = random_ids(earlier + 1, row.sizes[3]);
  models::Gpt2::Decoder decoder(model);
  decoder.feed(std::span(ids).first(earlier));
  NamedTensors weights = model.state_dict();
  weights["ids"] = tensor(ids, {}, row.device);
  return {.result = {"result", {row.sizes[3]}},
          .weights = weights,
          .flops = token_flops(model.config(), earlier),
          .call = [=](const std::vector<Tensor>&) mutable {
            decoder.rewind(earlier);
            return decoder.feed(std::span(ids).last(1));
          }};
}

}  // namespace tenslet::bench
