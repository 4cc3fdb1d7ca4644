#include "api/rerank.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "api/responses.hpp"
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
      batcher_(std::bind_front(&RerankModel::score, this), texts_in_batch, max_queue) {}

std::vector<RerankModel::Logit> RerankModel::score(std::monostate,
                                                   const std::vector<Pair>& pairs) const {
  std::vector<models::QueryAndDocument> views;
  views.reserve(pairs.size());
  for (const auto& [query, document] : pairs) views.push_back({*query, document});
  return model_.score(views);
}

HttpResponse RerankModel::respond(Field body, HttpRequest& request) {
  const auto query = std::make_shared<const std::string>(read_query(body.need("query")));
  std::vector<Pair> pairs;
  for (std::string& document : read_documents(body.need("documents"))) {
    pairs.push_back({query, std::move(document)});
  }
  const std::int64_t top = body.take("top_n").integer(1).value_or(most_texts);
  const bool returns_documents = body.take("return_documents").boolean().value_or(false);
  const bool is_raw = body.take("raw_scores").boolean().value_or(false);
  const Truncation truncation(body, "documents", model_.max_length());
  body.ignore({"user"});
  body.refuse_rest();

  const std::vector<Logit> logits =
      decltype(batcher_)::Ticket(batcher_, request.client).run({}, pairs);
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
    if (returns_documents) result["document"]["text"] = pairs[at].document;
    results.push_back(std::move(result));
  }
  return json_response({{"id", new_id("rerank-")},
                        {"model", request.report.model},
                        {"results", std::move(results)},
                        {"usage", usage_of(request.report)}});
}

}  // namespace tenslet::server
