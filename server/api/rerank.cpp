#include "api/rerank.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "api/texts.hpp"

namespace tenslet::server {
namespace {

/// A query is tokenized again with each document.
constexpr std::size_t longest_query = 16 << 10;

std::string read_query(Field field) {
  std::string query = *field.string();
  if (query.size() > longest_query) field.reject(fmt::format("at most {} bytes", longest_query));
  return query;
}

/// Each is a string, or an object whose "text" is one.
std::vector<std::string> read_documents(Field field) {
  std::vector<std::string> documents;
  for (Field& document : field.elements(most_texts)) {
    const bool is_plain = document.json().is_string();
    documents.push_back(*(is_plain ? document.string() : document.need("text").string()));
    if (!is_plain) document.refuse_rest();
  }
  return documents;
}

}  // namespace

RerankModel::RerankModel(models::Reranker model, std::int64_t max_queue)
    : model_(std::move(model)),
      batcher_(std::bind_front(&RerankModel::rerank, this), texts_in_batch, max_queue) {}

std::vector<RerankModel::Logit> RerankModel::rerank(
    const std::string& query, const std::vector<std::string>& documents) const {
  std::vector<Logit> logits(documents.size());
  models::ListJob<std::string_view, Logit> job(
      "rerank: the document", documents.size(),
      [&](std::size_t at) { return std::string_view(documents[at]); },
      [&](std::size_t at, Logit logit) { logits[at] = logit; });
  model_.rerank(query, job);
  return logits;
}

HttpResponse RerankModel::respond(Field body, HttpRequest& request) {
  const std::string query = read_query(body.need("query"));
  const std::vector<std::string> documents = read_documents(body.need("documents"));
  const std::int64_t top = body.take("top_n").integer(1).value_or(most_texts);
  const bool returns_documents = body.take("return_documents").boolean().value_or(false);
  const bool is_raw = body.take("raw_scores").boolean().value_or(false);
  const Truncation truncation(body, "documents", model_.max_length());
  body.ignore({"user"});
  body.refuse_rest();

  const std::vector<Logit> logits =
      decltype(batcher_)::Ticket(batcher_, request.client).run(query, documents);
  for (std::size_t at = 0; at < logits.size(); ++at) {
    truncation.check(at, logits[at].truncated);
    request.report.input_tokens += logits[at].tokens;
  }
  std::vector<std::size_t> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t at) { return logits[at].value; });
  order.resize(std::min<std::int64_t>(top, std::ssize(order)));

  Json results = Json::array();
  for (const std::size_t at : order) {
    const double logit = logits[at].value;
    Json result{{"index", at}, {"relevance_score", is_raw ? logit : 1 / (1 + std::exp(-logit))}};
    if (returns_documents) result["document"]["text"] = documents[at];
    results.push_back(std::move(result));
  }
  return json_response({{"id", new_id("rerank-")},
                        {"model", request.report.model},
                        {"results", std::move(results)},
                        {"usage", usage_of(request.report)}});
}

}  // namespace tenslet::server
