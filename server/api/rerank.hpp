#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include <tenslet/models/text_classifier.hpp>

#include "api/json.hpp"
#include "workers/batcher.hpp"

namespace tenslet::server {

class RerankModel final : public ServedModel {
 public:
  static constexpr std::string_view task = "rerank";

  RerankModel(models::Reranker model, std::int64_t max_queue);

  Description describe() const override { return {task, model_.max_length()}; }
  void expose(Exposition& exposition, std::string_view labels) const override {
    batcher_.expose(exposition, labels);
  }

  /// POST /v1/rerank.
  HttpResponse respond(Field body, HttpRequest& request);

 private:
  using Logit = models::TextResult<float>;
  /// A batch may outlast its request, so it owns its texts.
  struct Pair {
    std::shared_ptr<const std::string> query;
    std::string document;
  };

  std::vector<Logit> score(std::monostate, const std::vector<Pair>& pairs) const;

  const models::Reranker model_;
  Batcher<std::monostate, Pair, Logit> batcher_;
};

}  // namespace tenslet::server
