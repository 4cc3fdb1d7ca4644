// Trains a small network to follow a wave. The whole step is compiled, and replays as one launch.
#include <iostream>

#include <tenslet/tenslet.hpp>

namespace ts = tenslet;

struct Network : ts::nn::Module {
  ts::nn::Linear first = add_module("first", ts::nn::Linear({.in = 2, .out = 64}));
  ts::nn::Linear second = add_module("second", ts::nn::Linear({.in = 64, .out = 64}));
  ts::nn::Linear last = add_module("last", ts::nn::Linear({.in = 64, .out = 1}));

  ts::Tensor operator()(const ts::Tensor& x) const {
    return last(ts::gelu(second(ts::gelu(first(x)))));
  }
};

int main() {
  constexpr int steps = 500;
  const Network network;
  const ts::optim::AdamW optimizer(network.parameters(), {.lr = 1e-2});

  auto step = ts::compile([&](const ts::Tensor& x, const ts::Tensor& y) {
    const ts::Tensor loss = ts::mse_loss(network(x), y);
    loss.backward();
    const ts::Tensor factor = ts::optim::cosine_schedule(optimizer.steps(), {.total_steps = steps});
    optimizer.step({.max_grad_norm = 1.0, .lr_factor = factor});
    optimizer.zero_grad();
    return loss.detach();
  });

  ts::Tensor loss;
  for (int taken = 1; taken <= steps; ++taken) {
    const ts::Tensor x = ts::randn({256, 2});
    loss = step(x, ts::sin(ts::sum(x, 1, true)));
    if (taken % 100 == 0) std::cout << "step " << taken << ": loss " << loss.item() << '\n';
  }
  return loss.item() < 0.01F ? 0 : 1;
}
