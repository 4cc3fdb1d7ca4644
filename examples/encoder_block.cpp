// Compiles a transformer encoder block, and runs it in bfloat16.
#include <iostream>
#include <vector>

#include <tenslet/tenslet.hpp>

namespace ts = tenslet;

int main() {
  ts::nn::EncoderBlock block({.width = 384, .heads = 6, .hidden = 1536});
  block.to(ts::bfloat16);
  auto run = ts::compile([&](const ts::Tensor& x) { return block(x); });
  std::vector<float> y = run(ts::randn({1, 1500, 384}, ts::bfloat16)).to_vector<float>();

  double squares = 0;
  for (const float value : y) squares += value * value;
  std::cout << y.size() << " values on " << ts::to_string(ts::default_device())
            << ", with a mean square of " << squares / static_cast<double>(y.size()) << '\n';
}
