// Makes a tensor on the best device, computes with it, and prints the result.
#include <iostream>

#include <tenslet/tenslet.hpp>

namespace ts = tenslet;

int main() {
  const ts::Tensor x = ts::arange(6, ts::float32).reshape({2, 3});
  const ts::Tensor y = ts::matmul(x, x.T()) + 1;
  std::cout << ts::to_string(y) << '\n';
}
