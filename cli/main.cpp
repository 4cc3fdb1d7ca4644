#include <CLI/CLI.hpp>

#include <csignal>
#include <cstdio>
#include <exception>
#include <new>
#include <span>

#include <tenslet/error.hpp>

#include "command.hpp"
#include "ctrl_c.hpp"
#include "run.hpp"
#include "terminal.hpp"

namespace tenslet::cli {
namespace {

std::vector<Command> all_commands() {
  return {
      devices_command(),    demo_command(),       embed_command(),      classify_command(),
      rerank_command(),     tag_command(),        generate_command(),   chat_command(),
      serve_command(),      finetune_command(),   merge_command(),      quantize_command(),
      perplexity_command(), transcribe_command(), throughput_command(), bench_command(),
      bundle_command(),
#ifdef TENSLET_ONNX
      run_command(),
#endif
  };
}

/// Keeps the count that `add_option` gives a list out of the usage line.
class Formatter : public CLI::Formatter {
  std::string make_option_usage(const CLI::Option* option) const override {
    return "[" + option->get_option_text() + "]";
  }
};

void add_option(CLI::App& app, const Option& option) {
  std::visit(
      [&]<class T>(T* value) {
        if constexpr (std::is_same_v<T, bool>) {
          app.add_flag(option.names, *value, option.help);
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
          if (option.names.starts_with('-')) {
            app.add_option(option.names, *value, option.help)
                ->type_name(option.placeholder)
                ->allow_extra_args(false);
            return;
          }
          // A list that "allows extra arguments" has each one of the form "[a,b]" split and
          // stripped of its brackets. One that never has enough takes them all as they are.
          app.add_option(option.names, *value, option.help)
              ->option_text(option.placeholder + "...")
              ->expected(1 << 28, -1)
              ->allow_extra_args(false)
              ->take_all();
        } else {
          app.add_option(option.names, *value, option.help)->type_name(option.placeholder);
        }
      },
      option.value);
}

void add_shared_options(CLI::App& app, SharedOptions& shared) {
  app.add_option("--device", shared.device_name,
                 "cpu, cuda[:N] or webgpu[:N] (default: the best present)")
      ->type_name("DEVICE");
  app.add_option("--dtype", shared.dtype_name,
                 "f32, f16 or bf16. embed, generate, chat and serve also take fp8. On the CPU, "
                 "text encoders and Whisper also take int8")
      ->type_name("DTYPE");
  app.add_flag("--json", shared.json, "Print one JSON value on standard output");
}

void check_device_name(const std::string& name) {
  try {
    if (!name.empty()) Device{name};
  } catch (const ArgumentError&) {
    throw UsageError("--device takes cpu, cuda[:N] or webgpu[:N], but got '" + name + "'");
  }
}

void check_dtype_name(const std::string& name, const Command& command) {
  if ((command.takes_fp8 && name == "fp8") || (command.takes_int8 && name == "int8")) return;
  try {
    if (name.empty() || is_float(parse_dtype(name))) return;
  } catch (const ArgumentError&) {
    // The library's message lists dtypes that no command takes.
  }
  std::string choices = "f32, f16 or bf16";
  if (command.takes_int8) choices.insert(0, "int8, ");
  if (command.takes_fp8) choices.insert(0, "fp8, ");
  throw UsageError(command.name + ": --dtype takes " + choices + ", but got '" + name + "'");
}

/// The parser takes "++" to end a subcommand, and would drop such a text without a word.
void check_no_terminator(std::span<char*> arguments) {
  for (const std::string_view argument : arguments) {
    if (argument == "--") return;
    if (argument == "++") throw UsageError("put -- before the argument ++");
  }
}

int report(std::string_view message, int code) {
  note(message);
  return code;
}

int run(int argc, char** argv) {
  CLI::App app("Runs neural networks on any GPU, or on the CPU.", "tenslet");
  app.formatter(std::make_shared<Formatter>());
  app.set_version_flag("--version", "tenslet " TENSLET_VERSION);
  app.footer("Exit codes: 0 done, 1 failed, 2 bad command line.");
  app.require_subcommand(0, 1);

  SharedOptions shared;
  add_shared_options(app, shared);
  const std::vector<Command> commands = all_commands();
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    subcommand.footer(command.epilog);
    for (const Option& option : command.options) add_option(subcommand, option);
    add_shared_options(subcommand, shared);
  }

  check_no_terminator({argv, argv + argc});
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    throw UsageError(error.what());
  }

  check_device_name(shared.device_name);
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    check_dtype_name(shared.dtype_name, command);
    return command.run(shared);
  }
  std::fputs(app.help().c_str(), stderr);
  return exit_usage;
}

}  // namespace
}  // namespace tenslet::cli

int main(int argc, char** argv) {
  using namespace tenslet::cli;
  try {
    const int code = run(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      return report("cannot write to standard output", exit_failure);
    }
    return code;
  } catch (const UsageError& error) {
    return report(std::string(error.what()) + "\nTry --help.", exit_usage);
  } catch (const Interrupted&) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
    return exit_failure;
  } catch (const std::bad_alloc&) {
    return report("out of memory", exit_failure);
  } catch (const std::exception& error) {
    return report(error.what(), exit_failure);
  }
}
