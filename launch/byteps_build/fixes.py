"""Our changes to the BytePS source, each with its reason."""

from dataclasses import dataclass
from pathlib import Path

from resattn.base.errors import LaunchError


@dataclass(frozen=True)
class Fix:
    reason: str
    file: str
    old: str
    new: str
    places: int = 1
    cpu_only: bool = False

    def apply(self, root: Path) -> None:
        path = root / self.file
        text = path.read_text(encoding="utf-8")
        if (found := text.count(self.old)) != self.places:
            raise LaunchError(
                f"{path}: the fix for '{self.reason}' no longer applies: it fits {found} places, not {self.places}"
            )
        path.write_text(text.replace(self.old, self.new), encoding="utf-8")


def _before(reason: str, file: str, anchor: str, addition: str) -> Fix:
    return Fix(reason, file, anchor, f"{addition} {anchor}")


_OPS = "byteps/mxnet/ops.cc"
_READY = "byteps/common/ready_table.cc"
_QUEUE = "byteps/common/scheduled_queue.cc"
_MEMORY = "byteps/common/shared_memory.cc"
_FEEDBACK = "byteps/common/compressor/impl/vanilla_error_feedback.cc"
_VAN = "3rdparty/ps-lite/src/zmq_van.h"

_NO_STATUS = "Python checks the status of declare_tensor, which returns none"
_POLLING = "idle threads poll every microsecond and starve the compute threads"
_SPINNING = "receiving threads spin on an empty socket, holding the lock that senders need"
_LEAK = "each received message leaks its header"
_RATE_FILE = "error feedback reads the learning rate from a file that servers on other hosts do not have"
_GLOBAL = "RTLD_GLOBAL spreads MXNet's copies of the image libraries, which breaks Pillow and DALI loaded later"
_WAKE = "wakeups::AnnounceWork();"

FIXES = [
    Fix(_GLOBAL, "byteps/common/__init__.py", "ctypes.RTLD_GLOBAL", "ctypes.RTLD_LOCAL"),
    Fix(_GLOBAL, "byteps/mxnet/ops.py", "ctypes.RTLD_GLOBAL", "ctypes.RTLD_LOCAL"),
    Fix(_NO_STATUS, "byteps/mxnet/ops.h", "void byteps_mxnet_declare_tensor", "int byteps_mxnet_declare_tensor"),
    Fix(_NO_STATUS, _OPS, "void byteps_mxnet_declare_tensor", "int byteps_mxnet_declare_tensor"),
    Fix(_NO_STATUS, _OPS, "  return;\n}", "  return 0;\n}"),
    Fix(
        "SetReadyCount lacks its return, which aborts gradient compression",
        _READY,
        "_ready_table[key] = cnt;",
        f"{_WAKE} return _ready_table[key] = cnt;",
    ),
    _before(
        "a descriptor stays open for each tensor, and a deep net passes the limit of 1,024",
        _MEMORY,
        "CUDA_CALL(cudaHostRegister(ptr",
        "close(shm_fd);",
    ),
    Fix(
        "two jobs on one GPU host share their buffers by name and silently train wrong",
        _MEMORY,
        "shm_name += std::to_string(key);",
        'shm_name += std::to_string(key); if (auto job = getenv("RESATTN_JOB")) shm_name += std::string("_") + job;',
    ),
    Fix(
        "two CPU workers on one host share their buffers by name and silently train wrong",
        _MEMORY,
        "shm_open(shm_name.c_str(), O_CREAT | O_RDWR, 0666)",
        "memfd_create(shm_name.c_str(), MFD_CLOEXEC)",
        cpu_only=True,
    ),
    Fix(
        "a CPU array's pointer is taken before MXNet has allocated it, and workers diverge",
        _OPS,
        "std::make_shared<MXTensor<NDArray>>(tensor_copy.get())->data())",
        "static_cast<const void*>(nullptr))",
        cpu_only=True,
    ),
    # `gpu_ptr` is the array itself. Compressors need the padding of BytePS's own buffer.
    Fix(
        "a CPU array is copied to a buffer before it is sent, and back again after",
        "byteps/common/operations.cc",
        "e->cpubuff = context.cpubuff;",
        "e->cpubuff = context.compressor_list.empty() ? context.gpu_ptr : context.cpubuff;",
        cpu_only=True,
    ),
    Fix(
        _POLLING,
        "byteps/common/core_loops.cc",
        "std::this_thread::sleep_for(std::chrono::nanoseconds(1000));",
        "wakeups::AwaitWork();",
        places=11,
    ),
    _before(_POLLING, _QUEUE, "_sq.push_back(entry);", _WAKE),
    _before(_POLLING, _QUEUE, "_credits += size;", _WAKE),
    _before(_POLLING, _READY, "return ++_ready_table[key];", _WAKE),
    _before(_POLLING, "byteps/common/nccl_manager.cc", "_nccl_pipeline.push(e);", _WAKE),
    _before(_SPINNING, _VAN, "void* receiver_ = nullptr;", "std::unordered_map<void*, wakeups::Bell> bells_;"),
    _before(_SPINNING, _VAN, "// send meta", "bells_[socket].Ring();"),
    Fix(
        _SPINNING,
        _VAN,
        "std::lock_guard<std::mutex> lk(mu_);\n          // the zmq_msg_recv",
        "std::unique_lock<std::mutex> lk(mu_);\n          // the zmq_msg_recv",
    ),
    Fix(
        _SPINNING,
        _VAN,
        "} else if (errno == EAGAIN) { // ZMQ_DONTWAIT",
        """} else if (errno == EAGAIN) {
            int fd; size_t fd_size = sizeof(fd);
            zmq_getsockopt(socket, ZMQ_FD, &fd, &fd_size);
            const wakeups::Bell& bell = bells_[socket];
            lk.unlock();
            bell.AwaitRingOr(fd);""",
    ),
    Fix(_LEAK, _VAN, "recv_buffers_.Push(*buf_ctx);", "recv_buffers_.Push(*buf_ctx); delete buf_ctx;"),
    _before(
        _LEAK, _VAN, "recv_bytes += meta_len;", "zmq_msg_close(notification.meta_zmsg); delete notification.meta_zmsg;"
    ),
    _before(
        "an exchange that ends before it is fully queued frees its array, which crashes MXNet's engine",
        _OPS,
        "auto input = push_pull_param->input.get();",
        "auto keep_alive = push_pull_param->input;",
    ),
    Fix("threads announce themselves at once, in garbled lines", _VAN, 'LOG(INFO) << "Start ZMQ recv thread";', ""),
    # The sum is set aside: swapped with a spare buffer or, from a compressor's own buffer, copied.
    # It is next written when all have pushed again, and so after all have pulled it.
    Fix(
        "a fast worker's next push overwrites the sum before a slow one has pulled it, and they silently diverge",
        "byteps/server/server.cc",
        "case ALL_RECV: {",
        """case ALL_RECV: {
        static thread_local std::unordered_map<uint64_t, char*> spares;
        static thread_local std::unordered_map<uint64_t, std::vector<char>> copies;
        auto& merged = update_buf_[msg.key].merged;
        if (iter == compressor_map_.end()) {
          char*& spare = spares[msg.key];
          if (!spare) PageAlignedMalloc((void**)&spare, common::Align(msg.len, msg.type.dtype));
          std::swap(GetStore(msg.key)->tensor, spare);
        } else {
          copies[msg.key].assign(merged.tensor, merged.tensor + merged.len);
          merged.tensor = copies[msg.key].data();
        }""",
    ),
    _before(
        "the server's threads read a table without a lock while a new tensor makes it rehash",
        "byteps/server/server.cc",
        "bps_reducer_ = new byteps::common::CpuReducer(nullptr);",
        "update_buf_.reserve(1 << 16); compressor_map_.reserve(1 << 16);",
    ),
    _before(
        "a rank that starts quickly signals into tables that its root has yet to make, which crashes the root",
        "byteps/common/communicator.cc",
        "switch (message.signal) {",
        "while (!BytePSGlobal::CheckInit().ok()) usleep(1000);",
    ),
    Fix(
        "shutting down waits up to 3 s for a socket to time out",
        "byteps/common/communicator.cc",
        "tv.tv_sec = 3; // in seconds\n  tv.tv_usec = 0;",
        "tv.tv_sec = 0;\n  tv.tv_usec = 200000;",
    ),
    Fix(
        "compression crashes unless BYTEPS_THREADPOOL_SIZE is set",
        "byteps/common/global.cc",
        "_thread_pool.reset(new ThreadPool(pool_size));\n    }",
        "}\n    _thread_pool.reset(new ThreadPool(pool_size));",
    ),
    # The rate only rescales the carried error by the ratio of two successive rates; a constant makes that 1.
    Fix(
        _RATE_FILE,
        _FEEDBACK,
        '_fd = open("lr.s", O_RDONLY);',
        '_fd = memfd_create("lr.s", MFD_CLOEXEC); double rate = 1; write(_fd, &rate, sizeof(rate));',
    ),
]


def apply_fixes(root: Path, gpu: bool) -> None:
    for fix in FIXES:
        if not (gpu and fix.cpu_only):
            fix.apply(root)
