#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <tenslet/models/embedder.hpp>

#include "api/json.hpp"
#include "workers/batcher.hpp"

namespace tenslet::server {

class EmbeddingModel final : public ServedModel {
 public:
  static constexpr std::string_view task = "embed";

  EmbeddingModel(models::SentenceEmbedder model, std::int64_t max_queue);

  Description describe() const override { return {task, model_.max_length()}; }
  void expose(Exposition& exposition, std::string_view labels) const override {
    batcher_.expose(exposition, labels);
  }

  /// POST /v1/embeddings.
  HttpResponse respond(Field body, HttpRequest& request);

 private:
  using PromptName = std::optional<std::string>;
  using Embedding = models::TextResult<std::vector<float>>;

  std::vector<Embedding> embed(const PromptName& prompt_name,
                               const std::vector<std::string>& texts) const;

  const models::SentenceEmbedder model_;
  Batcher<PromptName, std::string, Embedding> batcher_;
};

}  // namespace tenslet::server
