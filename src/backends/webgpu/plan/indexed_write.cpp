// IndexedWrite, as ir/indexed_write.hpp describes it. One row takes one step, and more take three.
#include "ir/indexed_write.hpp"

#include <string>
#include <string_view>

#include "backends/webgpu/plan/planning.hpp"

namespace tenslet::webgpu {
namespace {

class WritePlanner {
 public:
  explicit WritePlanner(const Planning& planning)
      : planning_(planning),
        write_(planning.inputs[0], planning.inputs[1], planning.outputs[0]),
        all_{"row", write_.source.rank()},
        writers_{
            write_.writers,
            planning.plan.scratch(int32, {write_.may_repeat() ? write_.writer_count : 1}).place} {}

  void add_first_pass() const {
    if (!write_.may_repeat()) return;
    Space space;
    add_words(space, "index", write_.first_pass(write_.indices), {all_});
    space.add_axis("picked", write_.size);
    add_notes(space).is_written = true;
    space.simplify("row", "index0");
    space.add_axis("column");
    add_stage("clear", space);
    space.operand("writers").is_atomic = true;
    add_stage("note", space);
  }

  void add_second_pass() const {
    Space space;
    const std::int64_t words = add_words(space, "input", write_.source, {all_});
    add_words(space, "index", write_.indices, {all_});
    add_words(space, "output", write_.output, {all_});
    space.add_axis("picked", write_.size);
    for (std::int64_t word = 0; word < words; ++word) {
      space.operand(numbered("output", word)).strides.back() = write_.row_stride * words;
    }
    if (write_.may_repeat()) add_notes(space);
    space.simplify("row", "input0");
    // Along the source's rows, the output stands still.
    if (space.stride(space.operand("index0"), "row") == 0 &&
        space.stride(space.operand("output0"), "row") != 0) {
      space.separate("row", "column");
    } else {
      space.add_axis("column");
    }
    add_stage("copy", space);
  }

 private:
  /// Adds the source's rows and the notes, to a space whose last axis is the picked one.
  Operand& add_notes(Space& space) const {
    View rows{write_.first_pass(write_.rows), {.kind = Place::Kind::position}};
    rows.dtype = uint8;
    space.read("rows", rows, {all_});
    Operand& notes = space.read("writers", write_.first_pass(writers_), {all_});
    notes.strides.back() = write_.size > 1 ? 1 : 0;
    return notes;
  }

  void add_stage(const std::string& stage, const Space& space) const {
    for (const Space& slice : slices_of("index_copy", space, {"picked"}, planning_.target)) {
      for_each_piece("index_copy", slice, {"row", "column"}, planning_, [&](const Space& piece) {
        Step& step = add_element_step("indexed_write", "indexed_write.wgsl", piece, planning_);
        step.define("stage", stage);
        step.define("may_repeat", write_.may_repeat());
        step.define("words", std::ssize(words_of(write_.source)));
        step.define("index_words", std::ssize(words_of(write_.indices)));
        step.add_scalars(1);
        step.add_parameter("size", write_.size);
        step.add_parameter("first_picked", piece.axis("picked").first);
        step.add_fault();
      });
    }
  }

  const Planning& planning_;
  ir::IndexedWriteOperands<View> write_;
  Space::Run all_;
  View writers_;
};

}  // namespace

void add_steps(const ir::IndexedWrite& /*write*/, const Planning& planning) {
  const WritePlanner planner(planning);
  planner.add_first_pass();
  planner.add_second_pass();
}

}  // namespace tenslet::webgpu
