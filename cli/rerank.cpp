#include <fmt/core.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>

#include <tenslet/models/text_classifier.hpp>

#include "inference_dtype.hpp"
#include "job.hpp"
#include "model_source.hpp"
#include "records.hpp"
#include "terminal.hpp"
#include "texts.hpp"

namespace tenslet::cli {
namespace {

constexpr std::int64_t usual_top = 20;

struct Arguments {
  ModelSource source;
  JobOptions job;
  std::optional<std::string> query;
  std::optional<std::int64_t> top;
};

/// Keeps the best documents, and prints them at the end. Ties stay in their order.
class Ranking final : public JobOutput {
 public:
  Ranking(Records& records, std::int64_t top) : records_(records), top_(top) {}

  void write(std::span<const Item> items, std::span<const float> /*values*/) override {
    for (const Item& item : items) {
      if (!item.error.empty()) continue;
      ++count_;
      const float score = item.values.front();
      if (std::ssize(best_) == top_) {
        if (score <= best_.rbegin()->first) continue;
        best_.erase(std::prev(best_.end()));
      }
      best_.emplace(score, item.printed);
    }
  }

  void finish() override {
    for (const auto& [score, printed] : best_) records_.print({.printed = printed});
    records_.finish();
    if (count_ > top_ && !records_.is_json()) {
      fmt::print("... and {} more. --top shows more, and --json gives all.\n", count_ - top_);
    }
  }

 private:
  Records& records_;
  std::int64_t top_;
  std::int64_t count_ = 0;
  std::multimap<float, std::string, std::greater<>> best_;
};

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("rerank", "cross-encoder/ms-marco-MiniLM-L6-v2");
  if (!arguments.query) throw UsageError("rerank needs --query");
  if (const auto fault = text_fault(*arguments.query)) throw UsageError("--query: " + *fault);
  arguments.job.check("rerank", "documents", shared);
  if (arguments.top.value_or(1) < 1) throw UsageError("--top must be at least 1");
  JobInput input(arguments.job);
  input.set_kind(ItemKind::text);
  std::optional<models::Reranker> reranker;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    reranker.emplace(checkpoint,
                     models::TextModelOptions{inference_dtype(shared), shared.device()});
  });

  Records records(input, arguments.job, shared, "documents");
  Ranking ranking(records, arguments.top.value_or(usual_top));
  JobOutput* output = &ranking;
  if (records.is_json() && !arguments.top) output = &records;
  const auto format = [&](Item& item, float score) {
    item.values.front() = score;
    item.printed = records.is_json() ? records.record(item, "score", fmt::format("{}", score))
                                     : fmt::format("{:8.3f} {:>6}  {}\n", score, item.number,
                                                   excerpt(item.text, 79));
  };
  CommandJob<std::string_view, float> job(input, {output}, format, 1);
  reranker.value().rerank(*arguments.query, job);
  return job.finish(reranker.value().max_length());
}

constexpr const char* epilog = R"(Example:
  tenslet rerank -m cross-encoder/ms-marco-MiniLM-L6-v2 --query "What do cats eat?" \
    "Paris is in France." "Cats eat meat and fish."

It prints the best documents first, each with its score, which is the model's logit, and its place.
--json prints {{"documents": [{{"line" or "argument", "score"}}]}} in the order of the documents. With
--top, it and --jsonl give only the best, best first.
{})";

}  // namespace

Command rerank_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "rerank",
      .summary = "Order documents by how well they answer a query",
      .epilog = fmt::format(epilog, job_epilog),
      .options = arguments->source.options(arguments->job.options(
          "DOCUMENT", "The documents, one to an argument",
          {{"-q,--query", "TEXT", "What the documents should answer (required)", &arguments->query},
           {"--top", "N", fmt::format("How many of the best to give (default: {})", usual_top),
            &arguments->top}})),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_int8 = true,
  };
}

}  // namespace tenslet::cli
