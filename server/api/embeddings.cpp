#include "api/embeddings.hpp"

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "api/base64.hpp"
#include "api/texts.hpp"

namespace tenslet::server {
namespace {

std::vector<std::string> read_texts(Field input) {
  const Json& value = input.json();
  if (value.is_array() && !value.empty() && (value[0].is_number() || value[0].is_array())) {
    input.fail("must be text, since a client's tokens are seldom this model's",
               "unsupported_value");
  }
  std::vector<std::string> texts = input.strings(most_texts);
  if (texts.empty()) input.reject("a string, or a list of at least one");
  return texts;
}

double norm_of(const std::vector<float>& vector) {
  return std::sqrt(std::inner_product(vector.begin(), vector.end(), vector.begin(), 0.0));
}

/// Keeps its first elements, and its norm.
void shorten(std::vector<float>& vector, std::int64_t dimensions) {
  if (std::ssize(vector) == dimensions) return;
  const double before = norm_of(vector);
  vector.resize(dimensions);
  const double after = norm_of(vector);
  if (after == 0) return;
  for (float& element : vector) element = static_cast<float>(element * before / after);
}

}  // namespace

EmbeddingModel::EmbeddingModel(models::SentenceEmbedder model, std::int64_t max_queue)
    : model_(std::move(model)),
      batcher_(std::bind_front(&EmbeddingModel::embed, this), texts_in_batch, max_queue) {}

std::vector<EmbeddingModel::Embedding> EmbeddingModel::embed(
    const PromptName& prompt_name, const std::vector<std::string>& texts) const {
  std::vector<Embedding> embeddings(texts.size());
  using Result = models::TextResult<std::span<const float>>;
  models::ListJob<std::string_view, Result> job(
      "embed: the text", texts.size(), [&](std::size_t at) { return std::string_view(texts[at]); },
      [&](std::size_t at, Result result) {
        embeddings[at] = {
            {result.value.begin(), result.value.end()}, result.tokens, result.truncated};
      });
  model_.embed(job, prompt_name);
  return embeddings;
}

HttpResponse EmbeddingModel::respond(Field body, HttpRequest& request) {
  const std::vector<std::string> texts = read_texts(body.need("input"));
  const bool is_base64 = body.take("encoding_format").one_of({"float", "base64"}) == "base64";
  const std::int64_t dimensions =
      body.take("dimensions").integer(1, model_.dimensions()).value_or(model_.dimensions());
  Field prompt = body.take("prompt_name");
  const PromptName prompt_name = prompt.string();
  if (prompt_name && !model_.prompts().contains(*prompt_name)) {
    prompt.reject("the name of one of the model's prompts");
  }
  const Truncation truncation(body, "input", model_.max_length());
  body.ignore({"user"});
  body.refuse_rest();

  std::vector<Embedding> embeddings =
      decltype(batcher_)::Ticket(batcher_, request.client).run(prompt_name, texts);
  // As Json, the numbers would be doubles, with twice the digits.
  std::string data;
  for (std::size_t at = 0; at < embeddings.size(); ++at) {
    auto& [vector, tokens, is_truncated] = embeddings[at];
    truncation.check(at, is_truncated);
    request.report.input_tokens += tokens;
    shorten(vector, dimensions);
    const std::string value = is_base64
                                  ? fmt::format("\"{}\"", base64(std::as_bytes(std::span(vector))))
                                  : fmt::format("[{}]", fmt::join(vector, ","));
    data += fmt::format(R"({}{{"object":"embedding","index":{},"embedding":{}}})",
                        at > 0 ? "," : "", at, value);
  }
  return {.body = fmt::format(R"({{"object":"list","data":[{}],"model":{},"usage":{}}})", data,
                              text_of(request.report.model), text_of(usage_of(request.report)))};
}

}  // namespace tenslet::server
