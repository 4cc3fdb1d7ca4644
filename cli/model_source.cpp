#include "model_source.hpp"

#include <fmt/core.h>

#include <utility>

#include <tenslet/hub.hpp>

#include "progress_bar.hpp"
#include "terminal.hpp"

namespace tenslet::cli {

std::vector<Option> ModelSource::options(const std::vector<Option>& others) {
  std::vector<Option> all{
      {"-m,--model", "MODEL", "A Hugging Face folder, or an id on the hub (required)", &model},
      {"--revision", "NAME", "The hub model's branch, tag or commit (default: main)", &revision}};
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

void ModelSource::require(std::string_view command, std::string_view example) const {
  if (model.empty())
    throw UsageError(fmt::format("{} needs --model, such as --model {}", command, example));
}

void ModelSource::read(const std::function<void(const models::Checkpoint&)>& reader) const {
  ProgressBar bar;
  hub::Options source = hub::Options::from_environment();
  source.revision = revision;
  if (source.show_progress) {
    source.on_progress = [&](const hub::Progress& progress) { bar.update(progress); };
  }
  source.on_wait = [&, last = std::string()](const std::string& reason) mutable {
    if (std::exchange(last, reason) == reason) return;
    bar.end_line();
    note("waiting to try again, because " + reason);
  };
  source.on_fallback = [&](const std::string& reason) {
    bar.end_line();
    note("using the cached model, because " + reason);
  };
  hub::with_checkpoint(model, source, reader);
}

}  // namespace tenslet::cli
