#!/bin/sh
# Open MPI's mpirun for tests: any number of ranks, on this machine and its shared memory alone.
if ! command -v mpirun >/dev/null; then
  echo "mpirun is missing: apt install openmpi-bin" >&2
  [ -n "$CI" ] && exit 1
  exit 77
fi
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 TENSLET_THREADS=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_btl_vader_single_copy_mechanism=none
export OMPI_MCA_plm=isolated OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_mpi_yield_when_idle=1
set -- mpirun --oversubscribe --bind-to none "$@"

# mpirun binds its own port to every interface, so it runs only in a network that has just loopback.
if ! unshare --map-root-user --net ip link set lo up; then
  echo "the tests of several ranks need a network namespace, from unshare and iproute2" >&2
  exit 77
fi
exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
