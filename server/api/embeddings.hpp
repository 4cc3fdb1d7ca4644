#pragma once

#include <cstdint>
#include <memory>

#include <tenslet/models/embedder.hpp>

#include "api/json.hpp"
#include "workers/batcher.hpp"

namespace tenslet::server {

class Embedder final : public ServedModel {
 public:
  static constexpr std::string_view task = "embed";

  Embedder(models::SentenceEmbedder model, std::int64_t max_queue);

  Description describe() const override { return {task, model_.max_length()}; }
  void expose(Exposition& exposition, std::string_view labels) const override {
    batcher_.expose(exposition, labels);
  }

  /// POST /v1/embeddings.
  HttpResponse embed(Field body, HttpRequest& request);

 private:
  struct Embedding {
    std::vector<float> vector;
    bool is_truncated = false;
  };

  std::vector<Embedding> embed_batch(const std::vector<std::string>& texts) const;

  const models::SentenceEmbedder model_;
  Batcher<std::string, Embedding> batcher_;
};

}  // namespace tenslet::server
