// The tasks on pictures.
#include "pictures.hpp"

#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <tenslet/models/image_classifier.hpp>
#include <tenslet/models/image_embedder.hpp>

#include "paths.hpp"
#include "plugin.hpp"
#include "pretrained.hpp"

namespace tenslet::python {
namespace {

using models::ImageClassifier;
using models::ImageEmbedder;
using models::ImageProcessor;
using models::OwnedPicture;
using models::Prediction;
using models::Predictions;

/// One picture, or a list of them. Files are decoded on the pipeline's threads, without the GIL.
/// Anything else becomes an array when its chunk is read, so that a long list takes little memory.
template <class Output>
class PictureJob final : public models::Job<OwnedPicture, Output> {
 public:
  /// `store` is called on any thread.
  PictureJob(const char* item, nb::handle pictures, std::function<void(std::size_t, Output)> store)
      : is_list_(nb::isinstance<nb::list>(pictures) || nb::isinstance<nb::tuple>(pictures)),
        pictures_(is_list_ ? nb::tuple(pictures) : nb::make_tuple(pictures)),
        inputs_(pictures_.size()),
        list_(
            item, inputs_.size(), [this](std::size_t at) { return take(at); }, std::move(store)) {}

  bool is_list() const { return is_list_; }
  std::size_t size() const { return inputs_.size(); }

  std::unique_ptr<models::Chunk<OwnedPicture, Output>> read(
      const models::ChunkLimits& limits) override {
    auto chunk = list_.read(limits);
    if (!chunk) return chunk;
    const Locked locked;
    for (const std::size_t end = read_ + chunk->size(); read_ < end; ++read_) {
      inputs_[read_] = input_of(pictures_[read_]);
    }
    return chunk;
  }

 private:
  struct Input {
    std::string path{};
    OwnedPicture array{};
    /// Why it is neither. It is thrown in its turn, and so gets its index.
    std::string fault{};
  };

  static Input input_of(nb::handle picture) {
    try {
      if (const auto path = path_in(picture)) return {.path = path->native()};
      return {.array = picture_of(picture)};
    } catch (const ArgumentError& error) {
      return {.fault = error.what()};
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      return {.fault = nb::str(error.value()).c_str()};
    }
  }

  OwnedPicture take(std::size_t at) {
    const Input input = std::move(inputs_[at]);
    if (!input.fault.empty()) throw ArgumentError(input.fault);
    if (input.array.owner) return input.array;
    const auto bitmap = media::media_library().read_picture_in_budget(input.path);
    return {{bitmap->rgb, bitmap->width, bitmap->height}, bitmap};
  }

  bool is_list_;
  nb::tuple pictures_;
  std::vector<Input> inputs_;
  models::ListJob<OwnedPicture, Output> list_;
  std::size_t read_ = 0;
};

Tensor preprocess(const ImageProcessor& self, nb::handle picture) {
  const OwnedPicture input = picture_of(picture);
  const Unlocked unlocked;
  return self(input.picture);
}

nb::object classify(const ImageClassifier& self, nb::handle pictures, std::int64_t top) {
  std::vector<Predictions> results;
  PictureJob<Predictions> job("classify: the picture", pictures,
                              [&](std::size_t at, Predictions best) { results[at].swap(best); });
  results.resize(job.size());
  {
    const Interruptible interruptible;
    self.classify(job, top);
  }
  return job.is_list() ? nb::cast(std::move(results)) : nb::cast(std::move(results.front()));
}

Tensor embed(const ImageEmbedder& self, nb::handle pictures) {
  const std::int64_t width = self.dimensions();
  std::vector<float> vectors;
  PictureJob<std::span<const float>> job("embed: the picture", pictures,
                                         [&](std::size_t at, std::span<const float> row) {
                                           std::ranges::copy(row, &vectors[at * width]);
                                         });
  vectors.resize(job.size() * width);
  const Interruptible interruptible;
  self.embed(job);
  const auto count = static_cast<std::int64_t>(job.size());
  return tensor(vectors, job.is_list() ? Shape{count, width} : Shape{width}, "cpu");
}

template <class Task>
nb::class_<Task, models::Model> bind_task(nb::module_& module, const char* name, const char* doc) {
  nb::class_<Task, models::Model> task(module, name, doc);
  def_load(task, "Reads the network with its processor.",
           [](const models::Checkpoint& checkpoint, DType dtype, Device device) {
             return Task(checkpoint, dtype, device);
           });
  task.def_prop_ro("processor", &Task::processor);
  return task;
}

}  // namespace

OwnedPicture picture_of(nb::handle picture) {
  using Array =
      nb::ndarray<const std::uint8_t, nb::shape<-1, -1, 3>, nb::c_contig, nb::device::cpu>;
  const std::shared_ptr<const Array> rgb(
      new Array(nb::cast<Array>(nb::module_::import_("tenslet._pictures").attr("rgb_of")(picture))),
      [](const Array* array) {
        const Locked locked;
        delete array;
      });
  return {{.rgb = {rgb->data(), rgb->size()},
           .width = static_cast<std::int64_t>(rgb->shape(1)),
           .height = static_cast<std::int64_t>(rgb->shape(0))},
          rgb};
}

void bind_picture_tasks(nb::module_& module) {
  nb::class_<ImageProcessor> processor(module, "ImageProcessor",
                                       "Resizes, crops and normalises as a model's folder says.");
  def_load(processor, "Reads preprocessor_config.json.",
           [](const models::Checkpoint& checkpoint) { return ImageProcessor(checkpoint); });
  processor
      .def("__call__", &preprocess, "picture"_a,
           "float32 [3, height, width] on the CPU, of what `ImageClassifier.classify` takes.")
      .def_prop_ro("height", &ImageProcessor::height)
      .def_prop_ro("width", &ImageProcessor::width)
      .def_prop_ro("side", &ImageProcessor::side);

  nb::class_<Prediction>(module, "Prediction")
      .def_ro("index", &Prediction::index)
      .def_ro("label", &Prediction::label)
      .def_ro("score", &Prediction::score)
      .def("__repr__", [](const Prediction& self) {
        return fmt::format("<Prediction {:.3f}: {}>", self.score,
                           nb::repr(nb::cast(self.label)).c_str());
      });

  bind_task<ImageClassifier>(module, "ImageClassifier", "Names what pictures show.")
      .def("classify", &classify, "pictures"_a, nb::kw_only(), "top"_a = 5,
           nb::sig("def classify(self, pictures: object, *, top: int = 5) -> typing.Any"),
           "The likeliest `Prediction`s for a picture or, given a list, a list of those for each.\n"
           "A picture is a uint8 array [height, width] or [height, width, 1, 3 or 4], a Pillow\n"
           "image, or a file's path. What is transparent is laid over white.");

  bind_task<ImageEmbedder>(module, "ImageEmbedder", "Turns pictures into vectors.")
      .def("embed", &embed, "pictures"_a,
           "float32 [dimensions] for a picture, or [pictures, dimensions] for a list, on the CPU.\n"
           "A picture is as `ImageClassifier.classify` takes.")
      .def_prop_ro("dimensions", &ImageEmbedder::dimensions);
}

}  // namespace tenslet::python
