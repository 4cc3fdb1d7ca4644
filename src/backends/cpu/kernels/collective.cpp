// Collective, through MPI. One that forks runs in its turn too: MPI moves data only while a rank
// polls it, and every core is busy with the kernels that follow.
#include "backends/cpu/kernels/collective.hpp"

#include "runtime/world.hpp"

namespace tenslet::cpu {
namespace {

class CollectiveKernel final : public Kernel {
 public:
  CollectiveKernel(const Machine& machine, const runtime::CollectiveCall& call)
      : Kernel(machine, call.name()), call_(call) {}

  void run(const Call& call) const override {
    runtime::World::current().run(call_, call.operands.front());
  }

 private:
  runtime::CollectiveCall call_;
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Machine& machine, const ir::Collective& collective,
                                    const ir::Problem& problem) {
  return std::make_unique<CollectiveKernel>(
      machine, runtime::CollectiveCall(collective, problem.inputs.front()));
}

}  // namespace tenslet::cpu
