#pragma once

#include <cstdint>
#include <string>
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

  std::vector<Logit> rerank(const std::string& query,
                            const std::vector<std::string>& documents) const;

  const models::Reranker model_;
  Batcher<std::string, std::string, Logit> batcher_;
};

}  // namespace tenslet::server
