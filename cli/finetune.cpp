#include <fmt/format.h>

#include <algorithm>
#include <memory>
#include <optional>
#include <sstream>
#include <utility>

#include <tenslet/lora_dropout.hpp>
#include <tenslet/memory.hpp>
#include <tenslet/models/adapter.hpp>
#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/text_classifier.hpp>

#include "model_source.hpp"
#include "row_reader.hpp"
#include "terminal.hpp"
#include "training_data.hpp"
#include "training_run.hpp"

namespace tenslet::cli {
namespace {

using models::Trainer;
using models::TrainerOptions;

constexpr double default_epochs = 3;
constexpr double default_lora_lr = 2e-4;

struct Arguments {
  DecoderSource source;
  DataSource data;
  std::string out;
  TrainerOptions training;
  std::optional<std::int64_t> steps;
  std::optional<std::int64_t> length;
  std::optional<double> lr;
  std::optional<std::int64_t> lora;
  std::optional<double> lora_alpha;
  std::optional<double> lora_dropout;
  std::string lora_targets;
  std::optional<double> max_memory;
  std::int64_t seed = 0;
  std::int64_t save_every = 200;
  bool resume = false;
  bool overwrite = false;

  bool trains_adapter() const { return lora || !source.adapter.empty(); }
};

void check_arguments(const Arguments& arguments) {
  const auto refuse_if = [](bool is_wrong, const char* message) {
    if (is_wrong) throw UsageError(message);
  };
  const auto is_out = [&](const std::string& path) {
    std::error_code ignored;
    return std::filesystem::equivalent(path, arguments.out, ignored);
  };
  arguments.source.require("finetune", "distilbert/distilgpt2");
  refuse_if(arguments.data.path.empty() || arguments.out.empty(),
            "finetune needs --data FILE and --out FOLDER");
  refuse_if(arguments.steps && arguments.training.epochs,
            "--steps and --epochs exclude each other");
  refuse_if(arguments.resume && arguments.overwrite, "--resume and --overwrite exclude each other");
  refuse_if(arguments.steps.value_or(1) < 1, "--steps must be at least 1");
  refuse_if(arguments.length.value_or(1) < 1, "--length must be at least 1");
  refuse_if(arguments.save_every < 1, "--save-every must be at least 1");
  refuse_if(arguments.lora.value_or(1) < 1, "--lora takes a rank of at least 1, such as 16");
  refuse_if(!(arguments.max_memory.value_or(1) > 0 && arguments.max_memory.value_or(1) < 1e9),
            "--max-memory takes a positive number of gigabytes");
  refuse_if(!arguments.lora && (arguments.lora_alpha || !arguments.lora_targets.empty()),
            "--lora-alpha and --lora-targets need --lora");
  refuse_if(arguments.lora_dropout && !arguments.trains_adapter(),
            "--lora-dropout needs --lora or --adapter");
  refuse_if(!(arguments.lora_dropout.value_or(0) >= 0 && arguments.lora_dropout.value_or(0) < 1),
            "--lora-dropout takes a share of at least 0 and less than 1, such as 0.05");
  refuse_if(arguments.lora && !arguments.source.adapter.empty(),
            "--lora starts an adapter, and --adapter trains one further. Choose one");
  refuse_if(!arguments.source.quantize.empty() && !arguments.trains_adapter(),
            "quantized weights cannot be trained, so --quantize needs --lora");
  refuse_if(is_out(arguments.source.model),
            "--out is the folder of --model, which would be lost. Name another");
  refuse_if(is_out(arguments.source.adapter),
            "--out is the folder of --adapter, which would be lost. Name another");
}

/// bfloat16 where tensor cores multiply it.
DType default_dtype(Device device) {
  return device.kind() == DeviceKind::cuda && describe(device).architecture != "sm_75" ? bfloat16
                                                                                       : float32;
}

/// The CPU needs a limit in any case: the system ends a process that takes too much, and refuses it
/// nothing before.
void limit_memory(const Arguments& arguments, const distributed::Group& group) {
  const Device device = group.device();
  const Tensor local_ranks =
      group.all_reduce(full({}, group.local_rank() + 1, int32, "cpu"), distributed::ReduceOp::max);
  if (arguments.max_memory) {
    set_memory_limit(static_cast<std::int64_t>(*arguments.max_memory * 1e9), device);
  } else if (device.kind() == DeviceKind::cpu) {
    set_memory_limit(describe(device).memory_bytes / 10 * 9 / local_ranks.item<int>(), device);
  }
}

void follow_lora_options(nn::Module& model, const Arguments& arguments) {
  if (arguments.lora) {
    nn::LoraOptions options{.rank = *arguments.lora};
    options.alpha = arguments.lora_alpha.value_or(2 * static_cast<double>(options.rank));
    std::istringstream names(arguments.lora_targets);
    for (std::string name; std::getline(names, name, ',');)
      options.targets.push_back(trimmed(name));
    nn::add_lora(model, options);
  }
  if (arguments.lora_dropout) nn::set_lora_dropout(model, *arguments.lora_dropout);
}

/// The head is trained beside the adapters. It is all but the encoder of a text classifier, and the
/// last layer of a network of pictures.
void follow_lora_options_of_classifier(nn::Module& model, const Arguments& arguments) {
  if (!arguments.lora) return;
  follow_lora_options(model, arguments);
  for (const auto& [name, parameter] : model.named_parameters()) {
    const bool is_in_body = name.starts_with("encoder.") || name.starts_with("model.");
    if (!is_in_body || name.starts_with("model.classifier.")) parameter.set_requires_grad(true);
  }
}

std::string summary_of(const models::LabelledExamples& examples, std::string_view noun) {
  return fmt::format("{} with {} labels", count_of(examples.size(), noun),
                     examples.labels().size());
}

/// What the three kinds of model share.
struct Session {
  void announce(const std::string& data) const {
    run.say(fmt::format("Training on {}, in {} on {}", data, to_string(dtype), to_string(device)));
  }

  /// That of the arguments, or else the usual one within the model's limit.
  std::int64_t length(std::int64_t limit, std::int64_t at_least = 1) const {
    const std::int64_t usual = TrainerOptions().length;
    return arguments.length.value_or(std::min((at_least + usual - 1) / usual * usual, limit));
  }

  const Arguments& arguments;
  const TrainingRun& run;
  Device device;
  DType dtype;
  TrainerOptions options;
};

int train_decoder(Session session) {
  const Arguments& arguments = session.arguments;
  TrainerOptions& options = session.options;
  // Frozen weights need no masters, so they load as they are used.
  if (arguments.trains_adapter()) options.dtype.reset();
  DecoderSource base = arguments.source;
  base.adapter.clear();
  const auto [tokenizer, model] =
      base.load({.device_name = to_string(session.device),
                 .dtype_name = std::string(to_string(options.dtype ? float32 : session.dtype))});
  arguments.source.add_adapter(*model);
  follow_lora_options(*model, arguments);
  const auto is_quantized = [](const auto& entry) { return entry.second.dtype() == uint8; };
  if (!arguments.trains_adapter() && std::ranges::any_of(model->state_dict(), is_quantized)) {
    throw UsageError("this model's weights are quantized and cannot be trained. Pass --lora 16");
  }
  const Files companions = arguments.trains_adapter()
                               ? models::adapter_files(*model, arguments.source.model).contents
                               : companions_of(*model);

  const std::int64_t positions = model->spec().positions;
  std::optional<Trainer> trainer;
  if (arguments.data.format() == DataFormat::text) {
    const models::TokenStream tokens = arguments.data.read_stream(tokenizer);
    session.announce(count_of(tokens.size(), "token"));
    options.length = session.length(positions);
    trainer.emplace(*model, tokens, options);
  } else {
    models::Examples examples(*model, tokenizer, arguments.length);
    arguments.data.read_examples(examples);
    options.length = session.length(positions, examples.longest());
    session.announce(fmt::format("{} with {} tokens, packed into rows of {}",
                                 count_of(examples.size(), "example"), examples.tokens(),
                                 options.length));
    trainer.emplace(*model, examples, options);
  }
  return session.run.train(*trainer, companions, true);
}

int train_text_classifier(Session session) {
  const models::LabelledExamples texts = session.arguments.data.read_labelled_texts();
  std::optional<models::TextClassifier> model;
  session.arguments.source.read([&](const models::Checkpoint& checkpoint) {
    model.emplace(models::with_labels(checkpoint, texts.labels()),
                  models::TextModelOptions{float32, session.device});
  });
  session.options.length = session.length(model.value().max_length());
  session.announce(fmt::format("{}, each cut to at most {} tokens", summary_of(texts, "text"),
                               session.options.length));
  const Files companions = companions_of(*model);
  follow_lora_options_of_classifier(*model, session.arguments);
  Trainer trainer(*model, texts, session.options);
  return session.run.train(trainer, companions, false);
}

int train_image_classifier(const Session& session) {
  const Arguments& arguments = session.arguments;
  if (arguments.length) throw UsageError("--length is for texts, and not for pictures");
  std::optional<models::ImageProcessor> processor;
  arguments.source.read(
      [&](const models::Checkpoint& checkpoint) { processor.emplace(checkpoint); });
  const models::LabelledExamples pictures =
      arguments.data.read_labelled_pictures(processor.value());
  std::optional<models::ImageClassifier> model;
  arguments.source.read([&](const models::Checkpoint& checkpoint) {
    model.emplace(models::with_labels(checkpoint, pictures.labels()), float32, session.device);
  });
  session.announce(summary_of(pictures, "picture"));
  const Files companions = companions_of(model.value());
  follow_lora_options_of_classifier(*model, arguments);
  Trainer trainer(*model, pictures, session.options);
  return session.run.train(trainer, companions, false);
}

int train(const Session& session, DataFormat format) {
  using enum models::Task;
  const Arguments& arguments = session.arguments;
  models::Task task = generate;
  arguments.source.read([&](const models::Checkpoint& checkpoint) { task = task_of(checkpoint); });
  const bool takes_pictures = task == classify || task == embed_pictures;
  if (task == transcribe) throw UnsupportedError("finetune does not train models of speech");
  if (takes_pictures != (format == DataFormat::folders)) {
    throw UsageError(takes_pictures
                         ? "this model takes pictures, so --data needs a folder for each label"
                         : "this model takes texts, but --data is a folder");
  }
  if (task == generate) return train_decoder(session);
  if (!arguments.source.adapter.empty() || !arguments.source.quantize.empty()) {
    throw UsageError("--adapter and --quantize are for models that generate, and this classifies");
  }
  if (takes_pictures) return train_image_classifier(session);
  if (format == DataFormat::text) {
    throw UsageError(
        "this model is an encoder, so --data needs labelled texts in CSV or JSON Lines");
  }
  return train_text_classifier(session);
}

int run(const Arguments& arguments, const SharedOptions& shared) {
  check_arguments(arguments);
  const DataFormat format = arguments.data.format();
  const DataSource usual;
  if ((format == DataFormat::text || format == DataFormat::folders) &&
      (arguments.data.text_field != usual.text_field ||
       arguments.data.label_field != usual.label_field)) {
    throw UsageError("--field and --label-field are for JSON Lines and CSV");
  }
  distributed::InitOptions place;
  if (!shared.device_name.empty()) place.device = shared.device();
  const distributed::Group group = distributed::init(place);
  if (group.size() > 1 && arguments.data.path == "-") {
    throw UsageError("each rank reads --data, so it cannot be standard input");
  }
  const DType dtype = shared.dtype(default_dtype(group.device()));
  limit_memory(arguments, group);

  TrainerOptions options = arguments.training;
  options.steps = arguments.steps.value_or(0);
  if (!arguments.steps && !options.epochs) options.epochs = default_epochs;
  options.lr = arguments.lr.value_or(arguments.trains_adapter() ? default_lora_lr : options.lr);
  options.seed = static_cast<std::uint64_t>(arguments.seed);
  options.dtype = dtype;
  options.group = group;
  // For a new adapter or head.
  manual_seed(options.seed);

  using enum RunFolder::Intent;
  const TrainingRun run({.out = arguments.out,
                         .intent = arguments.resume      ? resume
                                   : arguments.overwrite ? overwrite
                                                         : start,
                         .save_every = arguments.save_every,
                         .json = shared.json},
                        group);
  return train({arguments, run, group.device(), dtype, options}, format);
}

constexpr const char* epilog = R"(Examples:
  tenslet finetune -m HuggingFaceTB/SmolLM2-135M-Instruct --data chats.jsonl --lora 16 --out adapter
  tenslet finetune -m distilbert/distilgpt2 --data book.txt --out tuned --steps 200
  tenslet finetune -m distilbert/distilbert-base-uncased --data reviews.csv --out tuned
  mpirun -n 8 tenslet finetune -m microsoft/resnet-50 --data pictures/ --batch 256 --out tuned

A model that generates takes plain text, or JSON Lines with "messages", or with "prompt" and
"completion". An encoder takes CSV or JSON Lines with "text" and "label", and a network of pictures
a folder for each label. A twentieth of the data is held out, and never trained on.

The folder receives a float32 model that transformers opens, or an adapter that peft opens, with
checkpoint.safetensors and loss.svg. Ctrl-C saves all three. A classifier's adapter is merged.
The default --dtype is bf16 on CUDA, with float32 masters, and f32 elsewhere.)";

}  // namespace

Command finetune_command() {
  const auto arguments = std::make_shared<Arguments>();
  TrainerOptions& training = arguments->training;
  DataSource& data = arguments->data;
  return {
      .name = "finetune",
      .summary = "Train a language model or a classifier on your own data",
      .epilog = epilog,
      .options = arguments->source.options({
          {"--data", "PATH", "A UTF-8 file, - for standard input, or a folder (required)",
           &data.path},
          {"-o,--out", "FOLDER", "Where the model and its checkpoint go (required)",
           &arguments->out},
          {"--format", "NAME", "text, jsonl or csv (default: by the file's extension)",
           &data.format_name},
          {"--field", "KEY", "The key or column of a row's text (default: text)", &data.text_field},
          {"--label-field", "KEY", "That of its label (default: label)", &data.label_field},
          {"--lora", "RANK", "Train a LoRA adapter, and leave the model as it is",
           &arguments->lora},
          {"--lora-alpha", "X", "Its scale times its rank (default: twice the rank)",
           &arguments->lora_alpha},
          {"--lora-dropout", "P",
           "The share of its input that is dropped (default: 0, or --adapter's)",
           &arguments->lora_dropout},
          {"--lora-targets", "NAMES",
           "Its layers, such as q_proj,v_proj (default: all but the head)",
           &arguments->lora_targets},
          {"--epochs", "N", "How many times to go through the data (default: 3)", &training.epochs},
          {"--steps", "N", "In place of that, how many steps the whole run takes",
           &arguments->steps},
          {"--batch", "N", "Rows in a step, over all the ranks (default: 4)", &training.batch},
          {"--length", "N", "Tokens in a row (default: 128, or enough for the longest chat)",
           &arguments->length},
          {"--lr", "RATE", "AdamW's highest learning rate (default: 5e-5, or 2e-4 for LoRA)",
           &arguments->lr},
          {"--weight-decay", "RATE", "Of matrices (default: 0.01)", &training.weight_decay},
          {"--max-grad-norm", "NORM", "Gradients are clipped to it, unless it is 0 (default: 1)",
           &training.max_grad_norm},
          {"--micro-batch", "N", "Rows that a device runs at once (default: as many as fit)",
           &training.micro_batch},
          {"--checkpoint-activations", "",
           "Run each block twice, for less memory (default: if need be)",
           &training.checkpoint_activations},
          {"--max-memory", "GB", "The most that each rank may take of its device",
           &arguments->max_memory},
          {"--seed", "N", "Of the data's order, dropout and new weights (default: 0)",
           &arguments->seed},
          {"--save-every", "N", "Steps between checkpoints (default: 200)", &arguments->save_every},
          {"--resume", "", "Go on from the checkpoint in --out", &arguments->resume},
          {"--overwrite", "", "Replace the run in --out, when this one first saves",
           &arguments->overwrite},
      }),
      .run = [arguments](const SharedOptions& shared) { return run(*arguments, shared); },
  };
}

}  // namespace tenslet::cli
