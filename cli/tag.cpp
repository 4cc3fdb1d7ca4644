#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <memory>
#include <optional>

#include <tenslet/models/text_classifier.hpp>

#include "inference_dtype.hpp"
#include "job.hpp"
#include "model_source.hpp"
#include "records.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

using models::Entities;

struct Arguments {
  ModelSource source;
  JobOptions job;
};

std::string_view words_of(std::string_view text, const models::Entity& entity) {
  return text.substr(entity.start, entity.end - entity.start);
}

std::string as_json(std::string_view text, const Entities& entities) {
  const Entities counted = models::in_characters(text, entities);
  auto list = nlohmann::ordered_json::array();
  for (std::size_t at = 0; at < entities.size(); ++at) {
    const auto& [label, score, start, end] = counted[at];
    list.push_back({{"label", label},
                    {"score", score},
                    {"start", start},
                    {"end", end},
                    {"text", words_of(text, entities[at])}});
  }
  return dump(list);
}

std::string as_text(std::string_view text, const Entities& entities) {
  std::string lines = excerpt(text) + '\n';
  for (const models::Entity& entity : entities) {
    lines += fmt::format("{:7.1f}%  {:<6} {}\n", 100 * entity.score, printable(entity.label),
                         excerpt(words_of(text, entity)));
  }
  return lines;
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  arguments.source.require("tag", "dslim/bert-base-NER");
  arguments.job.check("tag", "texts", shared);
  JobInput input(arguments.job);
  input.set_kind(ItemKind::text);
  std::optional<models::Tagger> tagger;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    tagger.emplace(checkpoint, models::TextModelOptions{inference_dtype(shared), shared.device()});
  });

  Records records(input, arguments.job, shared, "texts");
  const auto format = [&](Item& item, const Entities& entities) {
    item.printed = records.is_json()
                       ? records.record(item, "entities", as_json(item.text, entities))
                       : as_text(item.text, entities);
  };
  CommandJob<std::string_view, Entities> job(input, {&records}, format);
  tagger.value().tag(job);
  return job.finish();
}

constexpr const char* epilog = R"(Example:
  tenslet tag -m dslim/bert-base-NER "Ada Lovelace was born in London."

--json prints {{"texts": [{{"line" or "argument", "entities": [{{"label", "score", "start", "end",
"text"}}]}}]}}. The offsets count characters from 0, and "end" is one past the last.
{})";

}  // namespace

Command tag_command() {
  const auto arguments = std::make_shared<Arguments>();
  return {
      .name = "tag",
      .summary = "Find the named entities in texts",
      .epilog = fmt::format(epilog, job_epilog),
      .options = arguments->source.options(
          arguments->job.options("TEXT", "The texts, one to an argument", {})),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
      .takes_int8 = true,
  };
}

}  // namespace tenslet::cli
