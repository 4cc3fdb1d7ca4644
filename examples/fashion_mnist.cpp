// Trains a small convolutional network to tell ten kinds of clothing apart.
//
//     fashion_mnist [STEPS [FOLDER]]
//
// The data is Fashion-MNIST, by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research.
// `sudo apt install dataset-fashion-mnist` puts it in the default folder.
#include <zlib.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>

#include <tenslet/convolution_layers.hpp>
#include <tenslet/tenslet.hpp>

namespace ts = tenslet;
namespace nn = tenslet::nn;

constexpr std::int64_t side = 28;
constexpr std::int64_t batch = 100;

/// The bytes of a compressed IDX file, after its header.
ts::Tensor read_idx(const std::string& path, std::int64_t header, const ts::Shape& shape) {
  std::vector<std::uint8_t> bytes(shape[0] * shape[1]);
  const auto size = static_cast<int>(bytes.size());
  gzFile file = gzopen(path.c_str(), "rb");
  const bool is_whole = file != nullptr && gzseek(file, header, SEEK_SET) == header &&
                        gzread(file, bytes.data(), size) == size;
  gzclose(file);
  if (!is_whole) throw ts::FileError(path + " is missing or cut short");
  return ts::tensor(bytes, shape);
}

/// It all stays on the device, so a step uploads only the numbers of its pictures.
struct Dataset {
  Dataset(const std::string& prefix, std::int64_t size)
      : images(read_idx(prefix + "-images-idx3-ubyte.gz", 16, {size, side * side}).to(ts::float32)),
        labels(read_idx(prefix + "-labels-idx1-ubyte.gz", 8, {size, 1}).to(ts::int32).squeeze(1)) {}

  ts::Tensor images;
  ts::Tensor labels;
};

struct Block : nn::Module {
  Block(std::int64_t in, std::int64_t out)
      : convolution(
            add_module("convolution",
                       nn::Conv2d({.in = in, .out = out, .size = 3, .padding = 1, .bias = false}))),
        norm(add_module("norm", nn::BatchNorm2d({.channels = out}))) {}

  ts::Tensor operator()(const ts::Tensor& x) const {
    return ts::relu(ts::max_pool2d(norm(convolution(x)), 2));
  }

  nn::Conv2d convolution;
  nn::BatchNorm2d norm;
};

struct Network : nn::Module {
  Block first = add_module("first", Block(1, 16));
  Block second = add_module("second", Block(16, 32));
  nn::Linear hidden =
      add_module("hidden", nn::Linear({.in = std::int64_t{7} * 7 * 32, .out = 128}));
  nn::Linear head = add_module("head", nn::Linear({.in = 128, .out = 10}));

  ts::Tensor operator()(const ts::Tensor& images) const {
    const ts::Tensor x = second(first(images.reshape({batch, 1, side, side}) / 255));
    // Results lie channels-last, so flattening them in that order copies nothing.
    return head(ts::relu(hidden(x.permute({0, 2, 3, 1}).reshape({batch, -1}))));
  }
};

void train(const Network& network, const Dataset& data, std::int64_t steps) {
  const ts::optim::AdamW optimizer(network.parameters(), {.lr = 3e-3});
  auto step = ts::compile([&](const ts::Tensor& picked) {
    const ts::Tensor logits = network(ts::embedding(picked, data.images));
    const ts::Tensor loss = ts::cross_entropy(logits, ts::gather(data.labels, 0, picked));
    loss.backward();
    optimizer.step({.lr_factor = ts::optim::cosine_schedule(
                        optimizer.steps(), {.warmup_steps = steps / 20, .total_steps = steps})});
    optimizer.zero_grad();
    return loss.detach();
  });

  std::vector<std::int32_t> order(data.labels.size(0));
  std::iota(order.begin(), order.end(), 0);
  std::mt19937 random(0);
  for (std::int64_t taken = 0; taken < steps; ++taken) {
    const auto first = order.begin() + taken * batch % std::ssize(order);
    if (first == order.begin()) std::ranges::shuffle(order, random);
    const ts::Tensor loss = step(ts::tensor(std::vector(first, first + batch)));
    if (taken % 100 == 0) std::cout << "step " << taken << ": loss " << loss.item() << '\n';
  }
}

double accuracy(const Network& network, const Dataset& data) {
  const ts::NoGradScope no_grad;
  auto count_right = ts::compile([&](const ts::Tensor& images, const ts::Tensor& labels) {
    return ts::sum(ts::argmax(network(images), 1) == labels);
  });
  const std::int64_t size = data.labels.size(0);
  const ts::Tensor right = ts::zeros({}, ts::int64);
  for (std::int64_t at = 0; at < size; at += batch) {
    right +=
        count_right(data.images.slice(0, at, at + batch), data.labels.slice(0, at, at + batch));
  }
  return right.item() / static_cast<double>(size);
}

int main(int argc, char** argv) try {
  // Three times through the pictures.
  const std::int64_t steps = argc > 1 ? std::stoll(argv[1]) : 1800;
  const std::string folder = argc > 2 ? argv[2] : "/usr/share/datasets/fashion-mnist";
  const Dataset training(folder + "/train", 60000);
  const Dataset test(folder + "/t10k", 10000);

  ts::manual_seed(0);
  Network network;
  train(network, training, steps);
  network.eval();
  const double share = accuracy(network, test);
  std::cout << "test accuracy on " << ts::to_string(ts::default_device()) << ": " << 100 * share
            << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << "fashion_mnist: " << error.what() << '\n';
  return 1;
}
