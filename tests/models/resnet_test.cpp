// Tiny random ResNets: the model, its folder, and the classifier around it.
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/tenslet.hpp>

#include "models/tiny_resnet.hpp"

namespace tenslet::testing {
namespace {

using models::Checkpoint;
using models::ImageClassifier;
using models::ImageProcessor;
using models::ResNet;

float largest_difference(const Tensor& a, const Tensor& b) { return max(abs(a - b)).item(); }

class TinyResNet : public ::testing::Test {
 protected:
  TinyResNet() : model(write_tiny_resnet(folder)) {}

  ResNet load() const { return ResNet::load(Checkpoint(folder.path())); }

  Scratch folder;
  ResNet model;
  Tensor pixels = randn({3, 3, 21, 18});
};

TEST_F(TinyResNet, IsItsLayersSpelledOut) {
  model = ResNet({.stem_width = 4, .widths = {4, 6}, .depths = {1, 1}, .bottleneck = false});
  model(pixels);
  model.eval();
  const NamedTensors state = model.state_dict();
  const auto unit = [&](const std::string& name, const Tensor& x, std::int64_t stride) {
    const auto of = [&](const char* part) { return state.at("resnet." + name + part); };
    const Tensor weight = of(".convolution.weight");
    return batch_norm(conv2d(x, weight, {}, {.stride = stride, .padding = weight.size(2) / 2}),
                      of(".normalization.running_mean"), of(".normalization.running_var"),
                      of(".normalization.weight"), of(".normalization.bias"));
  };
  const auto branch = [&](const std::string& name, const Tensor& x, std::int64_t stride) {
    return unit(name + "layer.1", relu(unit(name + "layer.0", x, stride)), 1);
  };
  Tensor x = max_pool2d(relu(unit("embedder.embedder", pixels, 2)), 3, {.stride = 2, .padding = 1});
  x = relu(branch("encoder.stages.0.layers.0.", x, 1) + x);
  x = relu(branch("encoder.stages.1.layers.0.", x, 2) +
           unit("encoder.stages.1.layers.0.shortcut", x, 2));
  const Tensor logits =
      linear(mean(x, {2, 3}), state.at("classifier.1.weight"), state.at("classifier.1.bias"));
  EXPECT_LT(largest_difference(model(pixels), logits), 1e-6);
}

TEST_F(TinyResNet, LoadsAllThatItSaved) {
  const ResNet loaded = load();
  EXPECT_FALSE(loaded.is_training());
  EXPECT_EQ(loaded.config().labels, model.config().labels);
  const NamedTensors state = loaded.state_dict();
  for (const auto& [name, tensor] : model.state_dict()) {
    EXPECT_EQ(state.at(name).to_vector<float>(), tensor.to_vector<float>()) << name;
    EXPECT_EQ(state.at(name).requires_grad(), tensor.requires_grad()) << name;
    if (tensor.rank() == 4) {
      EXPECT_EQ(state.at(name).strides()[1], 1) << name;
    }
  }
  loaded.save(folder / "again");
  for (const char* file : {"config.json", "preprocessor_config.json", "model.safetensors"}) {
    EXPECT_EQ(read_file(folder / "again" / file), read_file(folder / file)) << file;
  }
}

TEST_F(TinyResNet, ACompiledModelSeesWeightsThatChangeInPlace) {
  const NoGradScope no_grad;
  const auto run = compile([&](const Tensor& x) { return model(x); });
  const Tensor before = run(pixels);
  for (const auto& [name, tensor] : model.state_dict()) {
    if (tensor.rank() == 1) tensor += 0.1 * rand(tensor.shape());
  }
  EXPECT_GT(largest_difference(run(pixels), before), 1e-2);
  EXPECT_LT(largest_difference(run(pixels), model(pixels)), 1e-5);
}

TEST_F(TinyResNet, ACompiledStepTrainsAsAnEagerOneDoes) {
  const Tensor targets = tensor(std::vector{0, 2, 1});
  const auto train = [&](bool is_compiled) {
    ResNet trained = load();
    trained.train();
    const optim::SGD optimizer(trained.parameters(), {.lr = 0.01, .momentum = 0.9});
    std::function<Tensor()> step = [&] {
      const Tensor loss = cross_entropy(trained(pixels), targets);
      loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      return loss.detach();
    };
    if (is_compiled) step = compile(step);
    const float first = step().item();
    step();
    EXPECT_LT(step().item(), first);
    return trained.state_dict();
  };
  const NamedTensors eager = train(false);
  for (const auto& [name, tensor] : train(true)) {
    EXPECT_LT(largest_difference(tensor.to(float32), eager.at(name).to(float32)), 1e-4) << name;
  }
}

TEST_F(TinyResNet, TakesAFreshHeadOnABareBackbone) {
  NamedTensors bare;
  for (const auto& [name, tensor] : model.state_dict()) {
    if (name.starts_with("resnet.") && tensor.rank() > 0) bare[name.substr(7)] = tensor;
  }
  save(folder / "model.safetensors", bare);
  EXPECT_TRUE(contains(message_of<FileError>([&] { load(); }), "classifier.1.weight is missing"));
  const ResNet tuned = ResNet::load(Checkpoint(folder.path()), float32, "cpu", {"no", "yes"});
  EXPECT_EQ(tuned(pixels).shape(), (Shape{3, 2}));
  EXPECT_EQ(largest_difference(tuned.features(pixels), model.features(pixels)), 0);
}

TEST_F(TinyResNet, RefusesByName) {
  for (const std::string setting :
       {R"("hidden_act": "gelu")", R"("layer_type": "preactivation")", R"("model_type": "regnet")",
        R"("problem_type": "regression")"}) {
    folder.write("config.json", "{" + setting + "}");
    EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { load(); }), setting.substr(1, 10)));
  }
  for (const std::string setting : {R"("depths": [1])", R"("hidden_sizes": [3, 4, 4, 4])",
                                    R"("id2label": {"0": "a", "2": "b"})"}) {
    folder.write("config.json", "{" + setting + "}");
    EXPECT_TRUE(contains(message_of<FileError>([&] { load(); }), setting.substr(1, 6)));
  }
  for (const std::string setting :
       {R"("resample": 0)", R"("do_center_crop": true)", R"("size": {"height": 8, "width": 8})",
        R"("image_processor_type": "CLIPImageProcessor")"}) {
    folder.write("preprocessor_config.json", "{" + setting + "}");
    const auto read = [&] { ImageProcessor{Checkpoint(folder.path())}; };
    EXPECT_TRUE(contains(message_of<UnsupportedError>(read), setting.substr(1, 4)));
  }
  EXPECT_THROW(ResNet({.depths = {1}}), ArgumentError);
  EXPECT_THROW(model(zeros({1, 1, 8, 8})), ArgumentError);
}

TEST_F(TinyResNet, TheProcessorKeepsTheMiddleAndDoesNotAlias) {
  folder.write("preprocessor_config.json",
               R"({"size": 4, "crop_pct": 1, "do_rescale": false, "do_normalize": false})");
  const ImageProcessor processor((Checkpoint(folder.path())));
  // Red alternates from row to row, green is flat, and blue is set only far from the middle.
  std::vector<std::uint8_t> rgb;
  for (int y = 0; y < 64; ++y) {
    for (int x = 0; x < 640; ++x) {
      for (const int value : {y % 2 * 200, 77, x < 200 || x >= 440 ? 255 : 0}) {
        rgb.push_back(static_cast<std::uint8_t>(value));
      }
    }
  }
  const Tensor result = processor({rgb, 640, 64});
  ASSERT_EQ(result.shape(), (Shape{3, 4, 4}));
  EXPECT_LE(max(abs(result - tensor(std::vector{100.0F, 77.0F, 0.0F}, Shape{3, 1, 1}))).item(), 5);
  EXPECT_EQ(processor({rgb, 1, 640 * 64L}).shape(), result.shape());
  EXPECT_THROW(processor({rgb, 640, 63}), ArgumentError);
  EXPECT_THROW(processor({}), ArgumentError);
}

TEST_F(TinyResNet, TheClassifierRanksTheSoftmaxInBatchesOfAnySize) {
  const ImageClassifier classifier((Checkpoint(folder.path())));
  std::vector<Tensor> pictures(ImageClassifier::batch_size + 2);
  for (Tensor& picture : pictures) picture = randn({3, tiny_side, tiny_side});
  const std::vector<models::Predictions> results = classifier.classify(pictures, 100);
  ASSERT_EQ(results.size(), pictures.size());
  for (std::size_t at = 0; at < pictures.size(); ++at) {
    const auto scores = softmax(model(pictures[at].unsqueeze(0))).to_vector<float>();
    ASSERT_EQ(results[at].size(), scores.size());
    EXPECT_TRUE(std::ranges::is_sorted(results[at], std::greater(), &models::Prediction::score));
    for (const auto& [index, label, score] : results[at]) {
      EXPECT_EQ(label, model.config().labels[index]);
      EXPECT_NEAR(score, scores[index], 1e-5);
    }
  }
  EXPECT_THROW(classifier.classify(pictures, 0), ArgumentError);
  EXPECT_THROW(classifier.classify(std::vector{pixels}), ArgumentError);
}

}  // namespace
}  // namespace tenslet::testing
