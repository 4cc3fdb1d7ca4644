#include <cmath>

#include <tenslet/models/bert.hpp>

#include "models/tiny_model.hpp"

namespace tenslet::testing {
namespace {

using models::Bert;
using models::Checkpoint;

/// BERT for one sequence, in plain loops and double precision, on the checkpoint's own names.
class Reference {
 public:
  std::vector<float> operator()(const std::vector<int>& ids, const std::vector<int>& types) const {
    const Row words = values("embeddings.word_embeddings.weight");
    const Row positions = values("embeddings.position_embeddings.weight");
    const Row kinds = values("embeddings.token_type_embeddings.weight");
    Rows x(ids.size(), Row(tiny_width));
    for (std::size_t at = 0; at < ids.size(); ++at) {
      for (int i = 0; i < tiny_width; ++i) {
        x[at][i] = words[ids[at] * tiny_width + i] + positions[at * tiny_width + i] +
                   kinds[types[at] * tiny_width + i];
      }
    }
    x = norm_of_sum("embeddings", x, Rows(ids.size(), Row(tiny_width)));
    for (int layer = 0; layer < tiny_layers; ++layer) {
      x = block("encoder.layer." + std::to_string(layer) + ".", x);
    }
    std::vector<float> flat;
    for (const Row& row : x) flat.insert(flat.end(), row.begin(), row.end());
    return flat;
  }

 private:
  using Row = std::vector<double>;
  using Rows = std::vector<Row>;

  Row values(const std::string& name) const { return weights_.at(name).to_vector<double>(); }

  Rows linear(const std::string& name, const Rows& x) const {
    const Row weight = values(name + ".weight");
    Rows y(x.size(), values(name + ".bias"));
    const std::size_t in = x[0].size();
    for (std::size_t at = 0; at < x.size(); ++at) {
      for (std::size_t i = 0; i < weight.size(); ++i) y[at][i / in] += weight[i] * x[at][i % in];
    }
    return y;
  }

  Rows norm_of_sum(const std::string& name, Rows x, const Rows& other) const {
    const Row gain = values(name + ".LayerNorm.weight");
    const Row bias = values(name + ".LayerNorm.bias");
    for (std::size_t at = 0; at < x.size(); ++at) {
      Row& row = x[at];
      double mean = 0;
      double variance = 0;
      for (int i = 0; i < tiny_width; ++i) mean += (row[i] += other[at][i]) / tiny_width;
      for (const double value : row) variance += (value - mean) * (value - mean) / tiny_width;
      for (int i = 0; i < tiny_width; ++i)
        row[i] = (row[i] - mean) / std::sqrt(variance) * gain[i] + bias[i];
    }
    return x;
  }

  static Rows attend(const Rows& q, const Rows& k, const Rows& v) {
    constexpr int dim = tiny_width / tiny_heads;
    Rows y(q.size(), Row(tiny_width));
    for (std::size_t query = 0; query < q.size(); ++query) {
      for (int first = 0; first < tiny_width; first += dim) {
        double total = 0;
        for (std::size_t key = 0; key < k.size(); ++key) {
          double score = 0;
          for (int i = first; i < first + dim; ++i) score += q[query][i] * k[key][i];
          const double weight = std::exp(score / std::sqrt(dim));
          for (int i = first; i < first + dim; ++i) y[query][i] += weight * v[key][i];
          total += weight;
        }
        for (int i = first; i < first + dim; ++i) y[query][i] /= total;
      }
    }
    return y;
  }

  Rows block(const std::string& name, const Rows& input) const {
    const std::string self = name + "attention.self.";
    const Rows mixed = attend(linear(self + "query", input), linear(self + "key", input),
                              linear(self + "value", input));
    const Rows x = norm_of_sum(name + "attention.output", input,
                               linear(name + "attention.output.dense", mixed));
    Rows hidden = linear(name + "intermediate.dense", x);
    for (Row& row : hidden) {
      for (double& value : row) value *= (1 + std::erf(value / std::sqrt(2))) / 2;
    }
    return norm_of_sum(name + "output", x, linear(name + "output.dense", hidden));
  }

  NamedTensors weights_ = tiny_weights();
};

class BertModel : public ::testing::Test {
 protected:
  BertModel() { write_tiny_bert(folder); }

  Bert open(Device device = "cpu") const {
    return Bert::load(Checkpoint(folder.path()), float32, device);
  }
  std::vector<float> run() const {
    return open()(tensor(ids, Shape{1, 5}, "cpu")).to_vector<float>();
  }

  Scratch folder;
  std::vector<int> ids{2, 5, 6, 8, 3};
};

TEST_F(BertModel, MatchesTheReferenceOnEveryDevice) {
  const std::vector<int> types{0, 0, 1, 1, 1};
  for (const Device device : devices()) {
    const Bert bert = open(device);
    const Tensor input = tensor(ids, Shape{1, 5}, device);
    const Tensor keep = tensor<bool>({true, true, true, false, false}, Shape{1, 5}, device);
    EXPECT_LT(distance(bert(input, {}, tensor(types, Shape{1, 5}, device)).to_vector<float>(),
                       Reference()(ids, types)),
              2e-5);
    EXPECT_LT(distance(bert(input, keep).slice(1, 0, 3).to_vector<float>(),
                       Reference()({2, 5, 6}, {0, 0, 0})),
              2e-5);
  }
}

TEST_F(BertModel, ReadsOldNamesHeadsAndShards) {
  const std::vector<float> expected = run();
  NamedTensors shards[2]{{{"cls.predictions.bias", zeros({3}, float32, "cpu")}},
                         {{"bert.embeddings.position_ids", tensor<std::int64_t>({0}, {}, "cpu")}}};
  std::string map;
  int shard = 0;
  for (const auto& [current, weight] : tiny_weights()) {
    std::string name = "bert." + current;
    if (name.ends_with("Norm.weight")) name.replace(name.size() - 6, 6, "gamma");
    if (name.ends_with("Norm.bias")) name.replace(name.size() - 4, 4, "beta");
    shard = 1 - shard;
    shards[shard][name] = weight.to(shard == 0 ? float16 : float64);
    map += (map.empty() ? "\"" : ",\"") + name + "\":\"" + std::to_string(shard) + '"';
  }
  fs::remove(folder / "model.safetensors");
  save(folder / "0", shards[0]);
  save(folder / "1", shards[1]);
  folder.write("model.safetensors.index.json", R"({"weight_map": {)" + map + "}}");
  EXPECT_EQ(run(), expected);
}

TEST_F(BertModel, FollowsItsConfiguration) {
  const std::vector<float> usual = run();
  for (const char* setting : {R"("hidden_act": "gelu_new")", R"("layer_norm_eps": 0.01)",
                              R"("num_attention_heads": 4)"}) {
    folder.write("config.json", tiny_config(setting));
    EXPECT_GT(distance(run(), usual), 1e-4) << setting;
  }
}

TEST_F(BertModel, ListsEveryFaultInTheWeights) {
  NamedTensors weights = tiny_weights();
  weights.erase("encoder.layer.1.attention.self.key.bias");
  weights["encoder.layer.2.output.dense.bias"] = zeros({16}, float32, "cpu");
  weights["embeddings.LayerNorm.bias"] = zeros({3}, float32, "cpu");
  weights["embeddings.LayerNorm.weight"] = zeros({16}, int32, "cpu");
  save(folder / "model.safetensors", weights);
  const std::string message = message_of<FileError>([&] { open(); });
  EXPECT_TRUE(contains(message, "layer.1.attention.self.key.bias is missing"));
  EXPECT_TRUE(contains(message, "layer.2.output.dense.bias is not expected"));
  EXPECT_TRUE(contains(message, "LayerNorm.bias should be [16], but is [3]"));
  EXPECT_TRUE(contains(message, "LayerNorm.weight is int32"));

  fs::rename(folder / "model.safetensors", folder / "pytorch_model.bin");
  EXPECT_TRUE(contains(message_of<FileError>([&] { open(); }), "pickle"));
}

TEST_F(BertModel, RefusesSettingsByName) {
  for (const std::string key :
       {"model_type", "hidden_act", "position_embedding_type", "is_decoder"}) {
    folder.write("config.json", tiny_config('"' + key + R"(": "novel")"));
    EXPECT_TRUE(contains(message_of<UnsupportedError>([&] { open(); }), key + R"( is "novel")"));
  }
  for (const std::string key : {"num_hidden_layers", "num_attention_heads", "layer_norm_eps"}) {
    folder.write("config.json", tiny_config('"' + key + R"(": 1000000001)"));
    EXPECT_TRUE(contains(message_of<FileError>([&] { open(); }), key + " should be"));
  }
}

TEST_F(BertModel, DropsOutInTrainingModeAsConfigured) {
  const Tensor input = tensor(ids, Shape{1, 5}, "cpu");
  const auto drops = [&](const std::string& hidden, const std::string& attention) {
    folder.write("config.json", tiny_config(R"("hidden_dropout_prob": )" + hidden +
                                            R"(, "attention_probs_dropout_prob": )" + attention));
    Bert bert = open();
    EXPECT_FALSE(bert.is_training());
    bert.train();
    return bert(input).to_vector<float>() != run();
  };
  EXPECT_TRUE(drops("0.1", "0"));
  EXPECT_TRUE(drops("0", "0.1"));
  EXPECT_FALSE(drops("0", "0"));
}

TEST_F(BertModel, ChecksItsInputs) {
  const Bert bert = open();
  const Tensor input = zeros({2, 4}, int32, "cpu");
  EXPECT_THROW(bert(zeros({1, tiny_positions + 1}, int32, "cpu")), ArgumentError);
  EXPECT_THROW(bert(input.select(0, 0)), ArgumentError);
  EXPECT_THROW(bert(input, ones({2, 4}, float32, "cpu")), ArgumentError);
  EXPECT_THROW(bert(input, {}, input.T()), ArgumentError);
}

}  // namespace
}  // namespace tenslet::testing
