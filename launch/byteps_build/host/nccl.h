// NCCL for one process per worker, where BytePS sets up a ring of one and never runs a collective.
#pragma once
#include "cuda_runtime.h"

using ncclComm_t = void*;
struct ncclUniqueId { char internal[128]; };
enum ncclResult_t { ncclSuccess, ncclInvalidUsage };
enum ncclRedOp_t { ncclSum };
enum ncclDataType_t { ncclInt8, ncclUint8, ncclInt32, ncclUint64, ncclFloat16, ncclFloat32, ncclFloat64 };

inline const char* ncclGetErrorString(ncclResult_t) { return "the CPU build of BytePS has no NCCL"; }
inline ncclResult_t ncclGetUniqueId(ncclUniqueId* id) { *id = {}; return ncclSuccess; }
inline ncclResult_t ncclCommInitRank(ncclComm_t*, int ranks, ncclUniqueId, int) { return ranks == 1 ? ncclSuccess : ncclInvalidUsage; }
inline ncclResult_t ncclGroupStart() { return ncclSuccess; }
inline ncclResult_t ncclGroupEnd() { return ncclSuccess; }
template <class... Args> ncclResult_t ncclAllGather(Args...) { return ncclInvalidUsage; }
template <class... Args> ncclResult_t ncclBroadcast(Args...) { return ncclInvalidUsage; }
template <class... Args> ncclResult_t ncclReduce(Args...) { return ncclInvalidUsage; }
template <class... Args> ncclResult_t ncclReduceScatter(Args...) { return ncclInvalidUsage; }
