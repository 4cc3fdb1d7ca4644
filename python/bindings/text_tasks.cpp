// The tasks on texts.
#include <fmt/core.h>
#include <nanobind/stl/map.h>

#include <tenslet/models/embedder.hpp>
#include <tenslet/models/text_classifier.hpp>

#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::EncoderWithHead;
using models::Entities;
using models::Entity;
using models::Predictions;
using models::SentenceEmbedder;

using Texts = std::variant<std::string, std::vector<std::string>>;

/// Runs a task's form for lists without the GIL, on a list of one if `texts` is a string.
template <class Task>
auto run(const Texts& texts, const Task& task) {
  const Interruptible interruptible;
  const auto* one = std::get_if<std::string>(&texts);
  return one != nullptr ? task(std::vector{*one}) : task(std::get<1>(texts));
}

bool is_one(const Texts& texts) { return std::holds_alternative<std::string>(texts); }

template <class Result>
using OneOrMany = std::variant<Result, std::vector<Result>>;

template <class Result>
OneOrMany<Result> as_given(const Texts& texts, std::vector<Result> results) {
  if (is_one(texts)) return std::move(results.front());
  return results;
}

void warn_of_truncation(const char* task, std::int64_t max_length,
                        const std::vector<std::int64_t>& truncated) {
  if (truncated.empty()) return;
  nb::module_::import_("warnings")
      .attr("warn")(fmt::format(
          "{}: read only the first {} tokens of {} of the texts, starting with number {}", task,
          max_length, truncated.size(), truncated.front()));
}

Tensor embed(const SentenceEmbedder& self, const Texts& texts,
             const std::optional<std::string>& prompt_name) {
  const auto result = run(texts, [&](const auto& list) { return self.embed(list, prompt_name); });
  warn_of_truncation("embed", self.max_length(), result.truncated);
  return is_one(texts) ? result.vectors.select(0, 0) : result.vectors;
}

std::vector<float> rerank(const models::Reranker& self, const std::string& query,
                          const std::vector<std::string>& documents) {
  models::Relevance result;
  {
    const Interruptible interruptible;
    result = self.rerank(query, documents);
  }
  warn_of_truncation("rerank", self.max_length(), result.truncated);
  return std::move(result.logits);
}

OneOrMany<Predictions> classify(const models::TextClassifier& self, const Texts& texts,
                                std::int64_t top) {
  std::vector<Predictions> predictions;
  std::vector<std::int64_t> truncated;
  for (auto& result : run(texts, [&](const auto& list) { return self.classify(list, top); })) {
    if (result.truncated) truncated.push_back(std::ssize(predictions));
    predictions.push_back(std::move(result.value));
  }
  warn_of_truncation("classify", self.max_length(), truncated);
  return as_given(texts, std::move(predictions));
}

OneOrMany<Entities> tag(const models::Tagger& self, const Texts& texts) {
  return as_given(texts, run(texts, [&](const std::vector<std::string>& list) {
                    std::vector<Entities> found = self.tag(list);
                    for (std::size_t at = 0; at < list.size(); ++at) {
                      found[at] = models::in_characters(list[at], std::move(found[at]));
                    }
                    return found;
                  }));
}

void bind_embedder(nb::module_& module) {
  nb::class_<SentenceEmbedder, models::Model> embedder(
      module, "SentenceEmbedder", "Turns texts into vectors, as sentence-transformers does.");
  def(embedder, "forward", &SentenceEmbedder::operator(), "ids"_a, "keep"_a,
      "For training: ids [batch, length] and a bool `keep`, which is False at the padding at the\n"
      "ends of the rows, give float32 [batch, dimensions].");
  embedder
      .def("embed", &embed, "texts"_a, "prompt_name"_a = nb::none(),
           "float32 [texts, dimensions] on the CPU, or one vector for one string. Warns if a text\n"
           "has more than `max_length` tokens, since the rest of it is not read. `prompt_name` is\n"
           "one of the `prompts`, which then goes before each text.")
      .def_prop_ro("dimensions", &SentenceEmbedder::dimensions)
      .def_prop_ro("max_length", &SentenceEmbedder::max_length)
      .def_prop_ro("prompts", &SentenceEmbedder::prompts)
      .def("__repr__", [](const SentenceEmbedder& self) {
        return fmt::format("<SentenceEmbedder: {} dimensions, {}>", self.dimensions(),
                           self.describe_head());
      });
}

void bind_entity(nb::module_& module) {
  nb::class_<Entity>(module, "Entity", "`text[start:end]` is what it is called in the text.")
      .def_ro("label", &Entity::label)
      .def_ro("score", &Entity::score)
      .def_ro("start", &Entity::start)
      .def_ro("end", &Entity::end)
      .def("__repr__", [](const Entity& self) {
        return fmt::format("<Entity {:.3f}: {} at {}:{}>", self.score,
                           nb::repr(nb::cast(self.label)).c_str(), self.start, self.end);
      });
}

void bind_heads(nb::module_& module) {
  nb::class_<EncoderWithHead, models::Network> base(
      module, "EncoderWithHead", "An encoder whose head gives a logit for each label.");
  def(base, "forward", &EncoderWithHead::operator(), "ids"_a, "keep"_a = nb::none(),
      "token_types"_a = nb::none(),
      "For training: takes what a TextEncoder does, and gives the logits [batch, labels], or for "
      "a\n"
      "Tagger [batch, length, labels].");
  base.def_prop_ro("labels", &EncoderWithHead::labels)
      .def_prop_ro("max_length", &EncoderWithHead::max_length);

  nb::class_<models::TextClassifier, EncoderWithHead>(module, "TextClassifier", "Labels texts.")
      .def("classify", &classify, "texts"_a, "top"_a = 5,
           nb::sig("def classify(self, texts: str | collections.abc.Sequence[str], top: int = 5)"
                   " -> typing.Any"),
           "The likeliest `Prediction`s for a text or, given a list, a list of those for each.\n"
           "Warns if a text has more than `max_length` tokens.");
  nb::class_<models::Reranker, EncoderWithHead>(module, "Reranker",
                                                "Scores how well documents answer a query.")
      .def("rerank", &rerank, "query"_a, "documents"_a,
           "A logit for each document, in their order. A higher one is a better match. Warns if a\n"
           "document and the query together have more than `max_length` tokens.");
  nb::class_<models::Tagger, EncoderWithHead>(module, "Tagger", "Finds named entities.")
      .def("tag", &tag, "texts"_a,
           nb::sig("def tag(self, texts: str | collections.abc.Sequence[str]) -> typing.Any"),
           "The `Entity`s of a text of any length or, given a list, a list of those for each.");
}

}  // namespace

void bind_text_tasks(nb::module_& module) {
  bind_embedder(module);
  bind_entity(module);
  bind_heads(module);
}

}  // namespace tenslet::python
