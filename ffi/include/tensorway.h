// Tensorway's C API. Generated from ffi/src by `UPDATE_HEADER=1 cargo test -p tensorway-ffi-tests`.
//
// Results     TW_OK is zero. TW_AGAIN says "not yet". Errors are negative, and tw_error_message()
//             describes this thread's last one. A refused call changes nothing.
// Handles     They are numbers. Zero, a spent handle and one of another kind are errors.
// Pointers    None is kept after the call, and none may be null, unless the function says so.
//             A pointer to no elements may always be null.
// Threads     An endpoint is used by one thread at a time, and never from its own callbacks.
//             Buffers, pools and jobs can be shared, but not released during another call on them.
// Deadlines   Nanoseconds on CLOCK_MONOTONIC, as from tw_now(), or TW_FOREVER.
// Growth      Settings start with struct_size, and reports take their size as an argument.
//             Per-message structs gain fields that are read only when a new flag is set.

#ifndef TENSORWAY_H
#define TENSORWAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// DLPack's own tags, so that its structs need no cast, whether dlpack.h comes before or after.
struct DLManagedTensor;
struct DLManagedTensorVersioned;

// In tw_memory: the memory is only sent from.
#define TW_READ_ONLY (1 << 4)

// In tw_memory: the memory is an NVIDIA GPU's, and `stream` is set.
#define TW_CUDA (1 << 7)

// In tw_config: a job's TCP connections are made on joining, and not on first use.
#define TW_CONNECT_AT_JOIN (1 << 5)

// In tw_config: with no `key` or `key_file`, the key comes from TENSORWAY_KEY or TENSORWAY_KEY_FILE.
#define TW_KEY_FROM_ENVIRONMENT (1 << 6)

// In tw_flow_config: large tensors stay out of mappable memory, and so move with two copies.
#define TW_NOT_MAPPABLE (1 << 8)

// How many parameters a run of a graph can have.
#define TW_PARAMETERS_MAX 4

// For a graph: each op is a step of its own.
#define TW_NO_FUSION (1 << 11)

// For a graph: no op runs in place, and intermediates share no memory.
#define TW_NO_REUSE (1 << 12)

// For tw_graph_inspect(): each op runs by itself, and its result is copied to the host.
#define TW_DEBUG (1 << 13)

// In tw_op_table: all inputs must have the same metadata, and all results get it.
#define TW_SAME_SHAPE (1 << 9)

// For tw_dispatch_in_order(): the op has an effect, so later ones must wait for it.
#define TW_EFFECT (1 << 10)

// Every link carries frames of at least this many bytes.
#define TW_FRAME_BYTES_MIN 768

// The most dimensions that a shape has.
#define TW_DIMENSIONS_MAX 8

// The most bytes that a name or user header has.
#define TW_HEADER_BYTES_MAX 512

// Room for the longest header, and a zero byte.
#define TW_HEADER_ROOM (TW_HEADER_BYTES_MAX + 1)

// In tw_outgoing: the send completes only once a receive has matched it.
#define TW_SYNCHRONOUS (1 << 0)

// In tw_outgoing: the message is marked as failed, with the code in `failure`.
#define TW_FAILED (1 << 1)

// In tw_pattern: `source` is not read.
#define TW_ANY_SOURCE (1 << 2)

// In tw_pattern: `tag` is not read.
#define TW_ANY_TAG (1 << 3)

// How a call ended.
enum tw_result
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : int32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Success.
  TW_OK = 0,
  // A call that never waits has nothing yet. It is no error, and has no message.
  TW_AGAIN = 1,
  // A pointer is null, or a value makes no sense.
  TW_ERROR_ARGUMENT = -1,
  // A handle is zero, spent, of another kind, or another endpoint's.
  TW_ERROR_HANDLE = -2,
  // The endpoint or the flow is inside another call.
  TW_ERROR_BUSY = -3,
  // A table or a pool is full. The message names the limit.
  TW_ERROR_FULL = -4,
  // The system refused memory or a descriptor.
  TW_ERROR_SYSTEM = -5,
  // A job was not joined, or a connection was not made.
  TW_ERROR_SETUP = -6,
  // The peer has not connected yet.
  TW_ERROR_NOT_CONNECTED = -7,
  // The endpoint has been closed.
  TW_ERROR_CLOSING = -8,
  // The buffer may not be written.
  TW_ERROR_READ_ONLY = -9,
  // This release does not know the tensor's device, dtype or version, or a setting. Or there is
  // no driver, or the buffer's GPU was not added.
  TW_ERROR_UNSUPPORTED = -10,
  // The message was longer than the buffer, which holds its start.
  TW_ERROR_TRUNCATED = -11,
  // The message ended inside an element of a scattered buffer.
  TW_ERROR_SPLIT_ELEMENT = -12,
  // The sender marked the message as failed, or an op has failed.
  TW_ERROR_FAILED = -13,
  // The receiver rejected the message.
  TW_ERROR_REJECTED = -14,
  // The deadline passed.
  TW_ERROR_TIMED_OUT = -15,
  // The request was withdrawn, and left no trace.
  TW_ERROR_CANCELLED = -16,
  // This side took its buffer back before the peer had answered.
  TW_ERROR_ABANDONED = -17,
  // The peer gave up its side of the transfer.
  TW_ERROR_ABORTED = -18,
  // The connection to a peer is over.
  TW_ERROR_PEER_LOST = -19,
  // A close cannot vouch that every completed send was delivered.
  TW_ERROR_UNDELIVERED = -20,
  // A fault in Tensorway. If the call had an endpoint, that has been destroyed.
  TW_ERROR_INTERNAL = -21,
  // A GPU or its driver has failed. The message has the driver's code.
  TW_ERROR_DEVICE = -22,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_result tw_result;
#else
typedef int32_t tw_result;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// How a message's bytes travel, from the slowest way for a large one to the fastest.
enum tw_method
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // With the envelope.
  TW_METHOD_EAGER,
  // In frames, once the receiver has granted them.
  TW_METHOD_CHUNKS,
  // Through the link's buffers, with both sides copying at once.
  TW_METHOD_PIPELINED,
  // The sender writes into the receiver's buffer.
  TW_METHOD_WRITE,
  // The receiver reads from the sender's buffer.
  TW_METHOD_READ,
  // The two sides share the one copy.
  TW_METHOD_SHARED,
  // In chunks through slots of host memory, because one end or both are on a device.
  TW_METHOD_STAGED,
  // In chunks through device memory that the sender has exported.
  TW_METHOD_OUTBOX,
  // By one device copy, within one endpoint.
  TW_METHOD_LOCAL,
  // By a NIC, straight from or into device memory.
  TW_METHOD_DIRECT,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_method tw_method;
#else
typedef uint32_t tw_method;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Why a connection ended.
enum tw_cause
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // It has not.
  TW_CAUSE_NONE,
  // The peer closed in good order.
  TW_CAUSE_CLOSED,
  // The peer's process ended without closing.
  TW_CAUSE_DIED,
  // This side disconnected the peer.
  TW_CAUSE_DISCONNECTED,
  // The peer hung up without closing.
  TW_CAUSE_HUNG_UP,
  // Nothing answered, or it did not pass the handshake.
  TW_CAUSE_UNREACHABLE,
  // The peer has no slot for another connection.
  TW_CAUSE_FULL,
  // This process is a forked child, and the connection is its parent's.
  TW_CAUSE_FORKED,
  // The peer broke the protocol.
  TW_CAUSE_PROTOCOL,
  // The system refused something that the connection needs.
  TW_CAUSE_SYSTEM,
  // The peer's host stopped answering.
  TW_CAUSE_SILENT,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_cause tw_cause;
#else
typedef uint32_t tw_cause;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a request was posted as.
enum tw_kind
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  TW_KIND_SEND,
  TW_KIND_RECEIVE,
  TW_KIND_CLAIM,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_kind tw_kind;
#else
typedef uint32_t tw_kind;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What a request waits for.
enum tw_waits_for
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Its peer to connect.
  TW_WAITS_FOR_CONNECTION,
  // The peer to receive earlier messages, or this one.
  TW_WAITS_FOR_CREDIT,
  // Room in the link, which the peer makes by polling.
  TW_WAITS_FOR_ROOM,
  // A message that fits.
  TW_WAITS_FOR_MESSAGE,
  // The peer to post a receive that fits.
  TW_WAITS_FOR_RECEIVE,
  // The peer to answer a cancellation.
  TW_WAITS_FOR_WITHDRAWAL,
  // Its bytes to move.
  TW_WAITS_FOR_TRANSFER,
  // Small messages that were matched before it.
  TW_WAITS_FOR_TURN,
  // The peer or the link to stop touching its memory.
  TW_WAITS_FOR_RELEASE,
  // The caller to receive or reject it.
  TW_WAITS_FOR_DECISION,
  // The caller to collect it.
  TW_WAITS_FOR_COLLECTION,
  // The work that its stream had when it was posted.
  TW_WAITS_FOR_STREAM,
  // A staging or outbox slot.
  TW_WAITS_FOR_SLOT,
  // A device copy.
  TW_WAITS_FOR_DEVICE,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_waits_for tw_waits_for;
#else
typedef uint32_t tw_waits_for;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// The type of a tensor's elements. It is passed as a uint32_t.
enum tw_dtype
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // The message is no tensor.
  TW_DTYPE_NONE,
  TW_DTYPE_F64,
  TW_DTYPE_F32,
  TW_DTYPE_F16,
  TW_DTYPE_BF16,
  TW_DTYPE_F8E4M3,
  TW_DTYPE_F8E5M2,
  TW_DTYPE_I64,
  TW_DTYPE_I32,
  TW_DTYPE_I16,
  TW_DTYPE_I8,
  TW_DTYPE_U64,
  TW_DTYPE_U32,
  TW_DTYPE_U16,
  TW_DTYPE_U8,
  TW_DTYPE_BOOL,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_dtype tw_dtype;
#else
typedef uint32_t tw_dtype;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// Which link a job uses. It is passed as a uint32_t.
enum tw_transport
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // What TENSORWAY_LINK says, or else the fastest that reaches each rank.
  TW_TRANSPORT_AUTO,
  // Shared memory. A job that would need more is refused.
  TW_TRANSPORT_SHM,
  // TCP, also within one host.
  TW_TRANSPORT_TCP,
  // RDMA, also within one host. The library must have been built with it.
  TW_TRANSPORT_VERBS,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_transport tw_transport;
#else
typedef uint32_t tw_transport;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A function of one element. Only the first three take integers. It is passed as a uint32_t.
enum tw_unary_function
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // -x.
  TW_UNARY_NEG,
  // |x|.
  TW_UNARY_ABS,
  // max(x, 0).
  TW_UNARY_RELU,
  // 1 / x.
  TW_UNARY_RECIP,
  // The square root.
  TW_UNARY_SQRT,
  // 1 / sqrt(x).
  TW_UNARY_RSQRT,
  // e^x.
  TW_UNARY_EXP,
  // The natural logarithm.
  TW_UNARY_LOG,
  // The sine.
  TW_UNARY_SIN,
  // The cosine.
  TW_UNARY_COS,
  // The hyperbolic tangent.
  TW_UNARY_TANH,
  // 1 / (1 + e^-x).
  TW_UNARY_SIGMOID,
  // The error function.
  TW_UNARY_ERF,
  // Rounds down.
  TW_UNARY_FLOOR,
  // x times the normal distribution function of x.
  TW_UNARY_GELU,
  // GPT-2's approximation of that.
  TW_UNARY_GELU_TANH,
  // x sigmoid(x).
  TW_UNARY_SILU,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_unary_function tw_unary_function;
#else
typedef uint32_t tw_unary_function;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// A function of two elements of one dtype. Integers wrap. It is passed as a uint32_t.
enum tw_binary_function
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // x + y.
  TW_BINARY_ADD,
  // x - y.
  TW_BINARY_SUB,
  // x * y.
  TW_BINARY_MUL,
  // x / y. Integers round towards zero, and a divisor of zero leaves them as they are.
  TW_BINARY_DIV,
  // The lesser.
  TW_BINARY_MINIMUM,
  // The greater.
  TW_BINARY_MAXIMUM,
  // x^y, of floats.
  TW_BINARY_POW,
  // One where x < y, and zero elsewhere.
  TW_BINARY_LESS,
  // One where x == y, and zero elsewhere.
  TW_BINARY_EQUAL,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_binary_function tw_binary_function;
#else
typedef uint32_t tw_binary_function;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// What is made of the elements along an axis. It is passed as a uint32_t.
enum tw_reduction
#if defined(__cplusplus) || __STDC_VERSION__ >= 202311L
  : uint32_t
#endif // defined(__cplusplus) || __STDC_VERSION__ >= 202311L
 {
  // Their sum.
  TW_REDUCE_SUM,
  // Their mean, of floats.
  TW_REDUCE_MEAN,
  // The greatest.
  TW_REDUCE_MAX,
  // The first index of the greatest, as a U32.
  TW_REDUCE_ARGMAX,
};
#ifndef __cplusplus
#if __STDC_VERSION__ >= 202311L
typedef enum tw_reduction tw_reduction;
#else
typedef uint32_t tw_reduction;
#endif // __STDC_VERSION__ >= 202311L
#endif // __cplusplus

// An op's inputs and results, for as long as its shape function or its kernel runs.
typedef struct tw_call tw_call;

// One process's end of all its connections. It has no thread: messages move inside its calls.
typedef uint64_t tw_endpoint;

// One connection of one endpoint. A peer that comes back gets a new handle.
typedef uint64_t tw_peer;

// What travels ahead of a message's bytes.
typedef struct {
  // A tw_dtype. With TW_DTYPE_NONE the shape is not read.
  uint32_t dtype;
  // How many entries the shape has. None is a scalar.
  uint32_t dimensions;
  // The dimensions, outermost first. With the dtype they must give the message's length.
  const uint64_t *shape;
  // A name, or any other bytes.
  const void *header;
  // The header's length.
  size_t header_bytes;
} tw_description;

// Where a message goes, and what its envelope says. Fields that are zero ask for nothing.
typedef struct {
  // The receiver.
  tw_peer peer;
  // What receives select by.
  uint64_t tag;
  // Messages match only within a context. Contexts need no opening.
  uint32_t context;
  // TW_SYNCHRONOUS and TW_FAILED.
  uint32_t flags;
  // What the receiver can learn before it chooses a buffer, or null.
  const tw_description *description;
  // The code for TW_FAILED.
  uint32_t failure;
} tw_outgoing;

// Nanoseconds on CLOCK_MONOTONIC.
typedef uint64_t tw_deadline;

// Which messages a receive, probe or claim takes.
typedef struct {
  // The sender.
  tw_peer source;
  // The tag.
  uint64_t tag;
  // The one context to look in.
  uint32_t context;
  // TW_ANY_SOURCE and TW_ANY_TAG.
  uint32_t flags;
} tw_pattern;

// The message that a request sent or matched. It is all zeros where there is none.
typedef struct {
  // The other side.
  tw_peer peer;
  // The message's tag.
  uint64_t tag;
  // The bytes that the sender gave, even if fewer fitted.
  uint64_t length;
  // The message's context.
  uint32_t context;
  // How the bytes travelled.
  tw_method method;
  // TW_FAILED, if the sender marked it so.
  uint32_t flags;
  // The code for TW_FAILED.
  uint32_t failure;
} tw_status;

// A cudaStream_t or CUstream in its GPU's primary context. Null is the legacy default stream.
// A request follows the work that the stream was given before the request was posted.
typedef void *tw_cuda_stream;

// The caller's memory that a layout lies in. It stays valid while any request uses the layout.
typedef struct {
  // Its start.
  void *data;
  // Its size, which the layout is checked against.
  size_t bytes;
  // What a layout counts in. A message that ends inside an element is an error.
  uint32_t element_bytes;
  // TW_READ_ONLY and TW_CUDA.
  uint32_t flags;
  // With TW_CUDA, the stream that works on it, which exists whenever the layout is posted.
  tw_cuda_stream stream;
} tw_memory;

// A layout, a lease or a tensor. It belongs to no endpoint, and posting it takes constant time.
// Many sends can use it at once, or one receive.
typedef uint64_t tw_buffer;

// Consecutive elements.
typedef struct {
  // The index of the first.
  size_t start;
  // How many there are.
  size_t count;
} tw_run;

// What a probe or a claim learns about a message. The arrays' unused entries are not written.
typedef struct {
  // Its source, tag and length.
  tw_status status;
  // A tw_dtype.
  uint32_t dtype;
  // How many entries of the shape are used.
  uint32_t dimensions;
  // The dimensions, outermost first.
  uint64_t shape[TW_DIMENSIONS_MAX];
  // The header's length.
  size_t header_bytes;
  // The name or header. A zero byte follows it.
  char header[TW_HEADER_ROOM];
} tw_envelope;

// A message that has been taken out of matching, until it is received or rejected.
typedef uint64_t tw_claim;

// A send or a receive, from posting until it is collected. Its memory is in use for that long.
typedef uint64_t tw_request;

// An endpoint's settings. Start from tw_config_init(), and change fields.
typedef struct {
  // `sizeof(tw_config)`.
  size_t struct_size;
  // Peers at one time, counting oneself. In a job it is raised to the job's size.
  uint32_t peers;
  // Links, of which three are built in.
  uint32_t links;
  // Sends, receives, probes and claims, from posting until they are collected.
  uint32_t requests;
  // Probes, claims and described sends among those requests.
  uint32_t descriptions;
  // For each peer, the messages that are stored before a receive takes them.
  uint32_t unexpected_messages;
  // For each peer, the bytes of those messages.
  uint32_t unexpected_bytes;
  // How long to wait for a job's other ranks, or for an address to answer.
  uint64_t connect_timeout_ns;
  // How long a TCP peer's host may give no answer before the peer is lost.
  uint64_t silence_timeout_ns;
  // How long a wait polls before it sleeps.
  uint64_t spin_ns;
  // The secret that peers must know to connect, or null. In a job, the job's is used instead.
  const void *key;
  // The secret's length.
  size_t key_bytes;
  // Where the engine's tables go, or null for the heap. It is the endpoint's alone until that
  // is destroyed. It needs no alignment, and may hold anything.
  void *table_memory;
  // Its size, at least `table_bytes` from tw_config_footprint().
  size_t table_memory_bytes;
  // In place of `key`, the path of a file that holds it and that only this user can read, or null.
  const char *key_file;
  // The IP address or network interface at which a job's other hosts reach this rank, or null
  // for TENSORWAY_INTERFACE or the one by which it reaches rank 0.
  const char *network_interface;
  // A tw_transport.
  uint32_t transport;
  // TW_CONNECT_AT_JOIN and TW_KEY_FROM_ENVIRONMENT.
  uint32_t flags;
} tw_config;

// The most memory that an endpoint takes, whatever its traffic.
typedef struct {
  // Tables in this process.
  uint64_t private_bytes;
  // The part of those that `table_memory` holds.
  uint64_t table_bytes;
  // Rings that this process shares with one connected peer.
  uint64_t shared_bytes_per_peer;
  // Private and shared memory, with every peer connected.
  uint64_t total_bytes;
  // The part of the private bytes that is taken only when a peer connects over TCP.
  uint64_t tcp_bytes_per_peer;
  // The part that is taken, and locked, only when a peer connects over RDMA.
  uint64_t rdma_bytes_per_peer;
} tw_footprint;

// A join or a loss. After a loss, the messages that had arrived can still be received.
typedef struct {
  // Who has joined, or is lost.
  tw_peer peer;
  // TW_CAUSE_NONE for a join.
  tw_cause cause;
} tw_event;

// The sizes of a GPU's pools. Start from tw_cuda_config_init().
typedef struct {
  // `sizeof(tw_cuda_config)`.
  size_t struct_size;
  // The longest chunk that goes straight to another process's GPU memory.
  size_t outbox_slot_bytes;
  // The slots of an outbox, up to 8. With 0, all that is sent passes through the host.
  uint32_t outbox_slots;
  // The outboxes that are allocated at once. Each peer that is sent to on this host takes one.
  uint32_t outboxes;
  // The host slots of each direction that are pinned at once.
  uint32_t pinned_slots;
  // How many requests can be waiting for earlier work on their streams.
  uint32_t events;
} tw_cuda_config;

// The particulars of an error. Those that do not apply are zero.
typedef struct {
  // What the call returned.
  tw_result result;
  // Why the peer was lost.
  tw_cause cause;
  // The peer that it concerns.
  tw_peer peer;
  // The length of a message that was truncated, or that ended inside an element.
  uint64_t length;
  // The code with which the sender marked the message as failed, or an op failed.
  uint32_t failure;
} tw_error;

// A flow's settings. Start from tw_flow_config_init().
typedef struct {
  // `sizeof(tw_flow_config)`.
  size_t struct_size;
  // How many bytes of unused buffers may stay when one of another size has to be allocated.
  uint64_t idle_bytes;
  // The largest tensor that a receive accepts, unless it expects that one.
  uint64_t receive_bytes;
  // Tensors and chains that a handle or an op refers to.
  uint32_t values;
  // Ops that wait.
  uint32_t ops;
  // The inputs of ops and sends that wait.
  uint32_t inputs;
  // Receives and sends that have not ended.
  uint32_t transfers;
  // TW_NOT_MAPPABLE.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} tw_flow_config;

// Tensors, the ops that wait for them, and perhaps an endpoint. One thread at a time uses it, and
// ops may use it from their callbacks.
typedef uint64_t tw_flow;

// A tensor's dtype, shape and place. Its elements are contiguous.
typedef struct {
  // A tw_dtype.
  uint32_t dtype;
  // How many entries of the shape are used. None is a scalar.
  uint32_t dimensions;
  // The dimensions, outermost first.
  uint64_t shape[TW_DIMENSIONS_MAX];
  // Zero for the host, or from tw_flow_add_cuda() or tw_flow_add_wgpu().
  uint32_t place;
} tw_meta;

// A tensor's bytes.
typedef struct {
  // A pointer, or a device's address. An input's bytes must not be written.
  void *data;
  // How many there are.
  size_t bytes;
} tw_span;

// The right to settle a result from any thread. Finishing or failing it spends the handle.
typedef uint64_t tw_remote;

// A length or a position: `constant`, plus each of a run's parameters times its factor.
typedef struct {
  // All that a fixed one needs.
  int64_t constant;
  // One for each parameter.
  uint16_t factors[TW_PARAMETERS_MAX];
  // The most that it can be, which memory is planned for. It is read only if it has a factor.
  uint64_t bound;
} tw_extent;

// A tw_meta whose dimensions may depend on parameters.
typedef struct {
  // A tw_dtype. Graphs take F32, F16, BF16, I32 and U32.
  uint32_t dtype;
  // How many of the sizes are used. None is a scalar.
  uint32_t dimensions;
  // The dimensions, outermost first.
  tw_extent sizes[TW_DIMENSIONS_MAX];
  // As in tw_meta.
  uint32_t place;
} tw_shape;

// One reference to a tensor of a flow, which is pending, ready or failed. A chain is a tensor with
// no bytes. Release each handle, unless a call has taken it over.
typedef uint64_t tw_tensor;

// A persistent tensor of a graph, such as a KV cache.
typedef struct {
  // What the first run reads. Release it before that run, which otherwise works on a copy.
  tw_tensor first;
  // What a run makes of it, for the next to read.
  tw_tensor next;
} tw_state;

// What a graph takes, gives and keeps. Any other tensor that it reads is a constant.
typedef struct {
  // `sizeof(tw_graph_config)`.
  size_t struct_size;
  // Stand-ins from tw_input().
  const tw_tensor *inputs;
  // How many there are.
  size_t input_count;
  // Only the outermost dimension of each may depend on a parameter.
  const tw_tensor *outputs;
  // How many there are.
  size_t output_count;
  // Runs with states follow one another in the order of the calls.
  const tw_state *states;
  // How many there are.
  size_t state_count;
  // TW_NO_FUSION and TW_NO_REUSE.
  uint32_t flags;
  // Zero.
  uint32_t reserved;
} tw_graph_config;

// A compiled graph of one flow. A run plans and compiles nothing.
typedef uint64_t tw_graph;

// What a graph's plan takes. Inputs, outputs, states and constants have memory of their own.
typedef struct {
  // The one block that all intermediates share.
  uint64_t planned_bytes;
  // The most of them that are live at once, which no plan can beat.
  uint64_t live_bytes;
  // How many kernels a run launches.
  uint64_t steps;
  // How many outputs it gives.
  uint64_t outputs;
} tw_plan;

// What one step of a graph did.
typedef struct {
  // What its result was named, or empty.
  const char *name;
  // As in "matmul add gelu".
  const char *ops;
  // What it wrote. For a concat or a write, that is one part.
  tw_meta meta;
  // From its start until the device said that it had ended.
  uint64_t nanoseconds;
  // With TW_DEBUG, a copy on the host of what it wrote, and otherwise zero. Retain it to keep it.
  tw_tensor result;
} tw_step;

// What one dispatch of an op is told: any bytes, or a pointer to more. They are copied.
typedef struct {
  // The bytes.
  uint64_t words[3];
} tw_attributes;

// A shape function or a kernel. Anything but TW_OK fails the results with this thread's last
// error, so return what tw_fail() or a call that failed has returned.
typedef int32_t (*tw_op_function)(tw_attributes *attributes, tw_call *call);

// What an op does.
typedef struct {
  // `sizeof(tw_op_table)`.
  size_t struct_size;
  // What failures and the pending list call it. It is copied.
  const char *name;
  // Describes the results, as soon as the inputs' metadata is known. It may be null.
  tw_op_function shapes;
  // The kernel, which runs at most once, when all inputs are ready.
  tw_op_function run;
  // Called once for each dispatch that was accepted, whether its kernel ran or not. It may be null.
  void (*destroy)(tw_attributes *attributes);
  // TW_SAME_SHAPE.
  uint32_t flags;
} tw_op_table;

// A kind of op. It lasts as long as the process, and serves every flow and thread.
typedef uint64_t tw_op;

// The right to settle a placeholder. Fulfilling or failing it spends the handle.
typedef uint64_t tw_promise;

// A fixed number of ranks on this host, which the program starts itself. It has a random key.
typedef uint64_t tw_job;

// A link of the caller's own. It carries frames to and from peers, reliably and in order, and
// knows each peer by its tw_peer_slot(). No function blocks, throws or calls the endpoint.
typedef struct {
  // `sizeof(tw_link_table)`.
  size_t struct_size;
  // Passed to each function.
  void *context;
  // The largest frame, at least TW_FRAME_BYTES_MIN.
  size_t frame_bytes_max;
  // The largest message that is sent before its receive has been posted.
  size_t small_bytes_max;
  // Optional. Does a bounded amount of the link's own work, and says whether there was any.
  bool (*poll)(void *context);
  // Optional. After each `poll`, names once each peer that may have frames. Without it, every
  // peer is peeked at.
  bool (*next_ready)(void *context, uint32_t *slot);
  // The oldest unconsumed frame from a peer, or null. It stays put until it is consumed.
  const void *(*peek)(void *context, uint32_t slot, size_t *length);
  // Discards the frame that `peek` has just returned.
  void (*consume)(void *context, uint32_t slot);
  // Room for a frame of `length` bytes, or null while the link is full or not connected. Room
  // that is not committed is lent again.
  void *(*lend)(void *context, uint32_t slot, size_t length);
  // Sends the frame that was written into the room just lent.
  void (*commit)(void *context, uint32_t slot, size_t length);
  // Optional. Whether every committed frame would reach the peer if this process ended now.
  bool (*is_flushed)(void *context, uint32_t slot);
  // Ends a connection without the peer's help. Committed frames still reach a peer that reads
  // on, and `next_closed` reports the end.
  void (*close)(void *context, uint32_t slot);
  // Reports, once, each connection that has ended, with a tw_cause. Unless this side closed it,
  // all its frames have been consumed first. Its slot may then serve another peer.
  bool (*next_closed)(void *context, uint32_t *slot, uint32_t *cause);
  // Optional. A descriptor that is readable when a sleeping endpoint should poll, and stays open
  // until `destroy`. Without it, or with -1, sleeps end every millisecond.
  int (*descriptor)(void *context);
  // Optional. Arms the descriptor for frames, for room that was refused, and for losses. One
  // more poll follows before the sleep.
  void (*prepare_sleep)(void *context);
  // Optional. Called once, when the endpoint is destroyed.
  void (*destroy)(void *context);
} tw_link_table;

// A link that has been added to an endpoint.
typedef uint64_t tw_link;

// Whether a link or a device can be used here. Its texts last as long as the process.
typedef struct {
  // The name that settings and commands know it by.
  const char *name;
  // What it offers, or why it is unavailable.
  const char *text;
  // Whether it can be used.
  bool is_available;
} tw_availability;

// Mappable or GPU memory in layers of equal pages, such as a KV cache. A page number names one
// page in every layer.
typedef uint64_t tw_pool;

// Totals since the endpoint was made.
typedef struct {
  // Messages whose envelopes have gone out.
  uint64_t messages_sent;
  // The lengths of those messages.
  uint64_t bytes_sent;
  // Messages whose envelopes have come in.
  uint64_t messages_received;
  // The lengths of those messages.
  uint64_t bytes_received;
  // Messages that came before their receives.
  uint64_t unexpected;
  // Sends that had no credit, and were shown to a receiver that asked.
  uint64_t held;
  // Transfers that a link carried out itself, in either direction.
  uint64_t moves;
  // Joins and losses that were dropped because nobody collected them.
  uint64_t events_dropped;
} tw_counters;

// A request or a claim that has not been collected.
typedef struct {
  // Its tw_request or tw_claim.
  uint64_t handle;
  // Its context, peer and tag. Only an unmatched receive leaves any of them open.
  tw_pattern pattern;
  // Its message's length, or zero while it has none.
  uint64_t length;
  // What it was posted as.
  tw_kind kind;
  // What it waits for.
  tw_waits_for waits_for;
} tw_pending;

// How messages travel to and from one peer. Its texts last until the endpoint's next report.
typedef struct {
  // The link that reaches the peer: "self", "shm", "tcp", "verbs" or "foreign".
  const char *link;
  // All of this in words, with why each path is not faster and what the system has refused.
  const char *text;
  // Messages up to this length travel with their envelopes.
  size_t small_bytes_max;
  // The method for longer ones, by whether the sender's and then the receiver's memory is
  // mappable and posted.
  tw_method large[2][2];
} tw_paths;

// A request from the completion queue.
typedef struct {
  // Which request it was, or zero if none was collected.
  tw_request request;
  // What it was enqueued with.
  uint64_t token;
  // Its message.
  tw_status status;
} tw_completion;

// DLPack's DLTensor, for programs that do not have dlpack.h.
typedef struct {
  // With `byte_offset`, the address of the first element.
  void *data;
  // 1 for the CPU, and 2 for CUDA.
  int32_t device_type;
  // Which device of that type.
  int32_t device_id;
  // How many dimensions it has.
  int32_t ndim;
  // 0 signed, 1 unsigned, 2 float, 4 bfloat, 6 bool, 10 float8 e4m3fn, 12 float8 e5m2.
  uint8_t code;
  // The bits of an element.
  uint8_t bits;
  // 1.
  uint16_t lanes;
  // The dimensions, outermost first.
  int64_t *shape;
  // In elements, or null if the tensor is compact.
  int64_t *strides;
  // Added to `data`.
  uint64_t byte_offset;
} tw_dl_tensor;

// Has the layout of `struct DLManagedTensor`. Cast pointers between the two.
typedef struct {
  // The tensor.
  tw_dl_tensor dl_tensor;
  // The producer's own.
  void *manager_ctx;
  // Called once by the consumer, unless it is null.
  void (*deleter)(struct DLManagedTensor *tensor);
} tw_dl_managed_tensor;

// Has the layout of `struct DLManagedTensorVersioned`. Cast pointers between the two.
typedef struct {
  // Major and minor.
  uint32_t version[2];
  // The producer's own.
  void *manager_ctx;
  // Called once by the consumer, unless it is null.
  void (*deleter)(struct DLManagedTensorVersioned *tensor);
  // 1 if it is read-only.
  uint64_t flags;
  // The tensor.
  tw_dl_tensor dl_tensor;
} tw_dl_managed_tensor_versioned;

// The deadline that never comes.
#define TW_FOREVER UINT64_MAX

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Sends, and returns when `data` may be changed again. A small message is buffered, within the
// receiver's limits; a large one waits for its receive.
//
// At the deadline the send is withdrawn. A transfer that has begun goes on while it makes
// progress, and ends with TW_ERROR_ABANDONED if the peer does nothing for 50 ms.
tw_result tw_send(tw_endpoint endpoint,
                  const tw_outgoing *to,
                  const void *data,
                  size_t bytes,
                  tw_deadline deadline);

// Sends a plain small message if that can be done in full at once, and otherwise says TW_AGAIN,
// also where tw_send() would give an error about the peer.
tw_result tw_try_send(tw_endpoint endpoint, const tw_outgoing *to, const void *data, size_t bytes);

// Receives a message into the start of `data`, with a deadline as in tw_send(). From any source,
// it ends with TW_ERROR_PEER_LOST once for each peer that dies. `status` may be null, and is all
// zeros if the receive fails: see tw_last_error().
tw_result tw_receive(tw_endpoint endpoint,
                     const tw_pattern *from,
                     void *data,
                     size_t bytes,
                     tw_deadline deadline,
                     tw_status *status);

// All of `memory`, as one run.
tw_result tw_buffer_whole(const tw_memory *memory, tw_buffer *buffer);

// A view of `shape` whose first element is at `offset`. Strides count elements, and may be
// negative.
tw_result tw_buffer_strided(const tw_memory *memory,
                            size_t offset,
                            size_t dimensions,
                            const size_t *shape,
                            const ptrdiff_t *strides,
                            tw_buffer *buffer);

// The given runs, in the given order.
tw_result tw_buffer_runs(const tw_memory *memory,
                         const tw_run *runs,
                         size_t run_count,
                         tw_buffer *buffer);

// For each allocation in turn, the same `slice` of each listed page. The allocations are of one
// kind: mappable, ordinary, or on one stream of a GPU.
tw_result tw_buffer_pages(const tw_memory *allocations,
                          size_t allocation_count,
                          size_t page_elements,
                          const uint64_t *pages,
                          size_t page_count,
                          tw_run slice,
                          tw_buffer *buffer);

// Spends a buffer's handle. The buffer lasts until its requests and exported tensors have ended.
tw_result tw_buffer_release(tw_buffer buffer);

// Waits until there is a message that a receive would take, and describes it. It takes nothing.
tw_result tw_probe(tw_endpoint endpoint,
                   const tw_pattern *from,
                   tw_deadline deadline,
                   tw_envelope *envelope);

// tw_probe() that polls once, and then says TW_AGAIN.
tw_result tw_try_probe(tw_endpoint endpoint, const tw_pattern *from, tw_envelope *envelope);

// Waits for a message, and takes it out of matching without receiving it. So its name, dtype and
// shape can decide which memory it gets.
tw_result tw_claim_message(tw_endpoint endpoint,
                           const tw_pattern *from,
                           tw_deadline deadline,
                           tw_envelope *envelope,
                           tw_claim *claim);

// tw_receive() of a claimed message. The claim is spent, unless the call is refused.
tw_result tw_receive_claimed(tw_endpoint endpoint,
                             tw_claim claim,
                             void *data,
                             size_t bytes,
                             tw_status *status);

// tw_post_receive() of a claimed message. The claim is spent, unless the call is refused.
tw_result tw_post_receive_claimed(tw_endpoint endpoint,
                                  tw_claim claim,
                                  void *data,
                                  size_t bytes,
                                  tw_request *request);

// tw_post_receive_buffer() of a claimed message. The claim is spent, unless the call is refused.
tw_result tw_post_receive_claimed_buffer(tw_endpoint endpoint,
                                         tw_claim claim,
                                         tw_buffer buffer,
                                         tw_request *request);

// Drops a claimed message. A sender that still waits gets TW_ERROR_REJECTED.
tw_result tw_reject(tw_endpoint endpoint, tw_claim claim);

// Fills in the default settings. `size` is `sizeof *config`.
tw_result tw_config_init(tw_config *config, size_t size);

// The memory that `config`, or with null the default, calls for. `size` is `sizeof *footprint`.
tw_result tw_config_footprint(const tw_config *config, tw_footprint *footprint, size_t size);

// The settings in force, with null for each pointer. `size` is `sizeof *config`.
tw_result tw_endpoint_config(tw_endpoint endpoint, tw_config *config, size_t size);

// This process's rank in its job.
tw_result tw_rank(tw_endpoint endpoint, uint32_t *rank);

// How many ranks the job has.
tw_result tw_size(tw_endpoint endpoint, uint32_t *size);

// The peer that has `rank` in the job, which may be this process.
tw_result tw_peer_of_rank(tw_endpoint endpoint, uint32_t rank, tw_peer *peer);

// The number by which links know a peer, which a later peer may reuse. In a job it is the rank.
uint32_t tw_peer_slot(tw_peer peer);

// Lists up to `capacity` of the other processes that are connected or connecting, and counts all.
tw_result tw_list_peers(tw_endpoint endpoint, tw_peer *list, size_t capacity, size_t *count);

// Accepts connections at an address such as "shm:cache" or "tcp:0.0.0.0:7000", from processes that
// know the key, and at an "shm" address only from this user's. Each shows as an event.
tw_result tw_listen(tw_endpoint endpoint, const char *address);

// Lists up to `capacity` of the addresses that tw_listen() has bound, in order, and counts all.
// Each has the port that the system chose for port 0. The texts last as long as the endpoint.
tw_result tw_list_listening(tw_endpoint endpoint,
                            const char **list,
                            size_t capacity,
                            size_t *count);

// Connects to an endpoint that listens at `address`, or starts to within the connect timeout.
tw_result tw_connect(tw_endpoint endpoint, const char *address, tw_peer *peer);

// Starts to connect. Requests can be posted to the peer at once, and it then joins or is lost.
tw_result tw_start_connect(tw_endpoint endpoint, const char *address, tw_peer *peer);

// Ends a connection without the peer's help, drops its unclaimed messages, and frees its slot.
tw_result tw_disconnect(tw_endpoint endpoint, tw_peer peer);

// The oldest join or loss that a poll has found, or TW_AGAIN.
tw_result tw_next_event(tw_endpoint endpoint, tw_event *event);

// Waits for tw_next_event().
tw_result tw_wait_event(tw_endpoint endpoint, tw_deadline deadline, tw_event *event);

// Fills in the default sizes. `size` is `sizeof *config`.
tw_result tw_cuda_config_init(tw_cuda_config *config, size_t size);

// Sets up the GPU with this number, so that its memory can be posted. `config` may be null.
// It may wait for kernels that are running, as tw_endpoint_destroy() then may. No other call does,
// and none changes the thread's current context. With no driver it is TW_ERROR_UNSUPPORTED.
tw_result tw_add_cuda(tw_endpoint endpoint, uint32_t ordinal, const tw_cuda_config *config);

// tw_post_send() from GPU memory. Until the request is collected, later work does not write it.
tw_result tw_post_send_cuda(tw_endpoint endpoint,
                            const tw_outgoing *to,
                            const void *data,
                            size_t bytes,
                            tw_cuda_stream stream,
                            tw_request *request);

// tw_post_receive() into GPU memory. Work that is queued once it has finished sees the message, on
// any stream.
tw_result tw_post_receive_cuda(tw_endpoint endpoint,
                               const tw_pattern *from,
                               void *data,
                               size_t bytes,
                               tw_cuda_stream stream,
                               tw_request *request);

// Makes a second buffer for the bytes of one in GPU memory, whose requests follow `stream`
// instead. It takes constant time, and keeps the first's memory alive.
tw_result tw_buffer_on_stream(tw_buffer original, tw_cuda_stream stream, tw_buffer *buffer);

// Allocates a compact tensor of zeros in mappable memory, as for a message that was claimed.
// `dtype` is a tw_dtype.
tw_result tw_buffer_new_tensor(uint32_t dtype,
                               size_t dimensions,
                               const uint64_t *shape,
                               tw_buffer *buffer);

// Takes over a tensor in host or CUDA memory, with any strides and no copy. Its deleter runs exactly
// once, when the buffer has ended, in whichever call ends it. A refused tensor stays the caller's.
// A CUDA tensor follows the legacy default stream, as DLPack's do: see tw_buffer_on_stream().
tw_result tw_buffer_from_dlpack(struct DLManagedTensorVersioned *tensor,
                                tw_buffer *buffer);

// tw_buffer_from_dlpack() for the struct from before DLPack 1.0.
tw_result tw_buffer_from_legacy_dlpack(struct DLManagedTensor *tensor, tw_buffer *buffer);

// Exports a buffer that is a tensor, with its strides and no copy. The result keeps the buffer
// alive until the caller runs its deleter, once, on any thread.
tw_result tw_buffer_to_dlpack(tw_buffer buffer, struct DLManagedTensorVersioned **tensor);

// tw_buffer_to_dlpack() for the struct from before DLPack 1.0, which cannot be read-only.
tw_result tw_buffer_to_legacy_dlpack(tw_buffer buffer, struct DLManagedTensor **tensor);

// Joins the job that `tensorway run`, `mpiexec`, `srun` or `torchrun` has started, or that the
// environment describes, and waits for all its ranks. Otherwise the job is this process alone.
// `config` may be null, here and wherever an endpoint is made.
tw_result tw_endpoint_join(const tw_config *config, tw_endpoint *endpoint);

// Makes an endpoint outside any job, which gets its peers from tw_listen(), tw_connect() and
// tw_add_peer().
tw_result tw_endpoint_new(const tw_config *config, tw_endpoint *endpoint);

// Lets pending sends finish, withdraws unmatched receives, and waits until every peer has
// confirmed what was sent to it. Old requests can still be collected afterwards.
tw_result tw_endpoint_close(tw_endpoint endpoint, tw_deadline deadline);

// Frees an endpoint with its requests and links. If it was not closed, it first flushes for up
// to a second, and says nothing about delivery.
tw_result tw_endpoint_destroy(tw_endpoint endpoint);

// Does a bounded amount of whatever work is ready. `has_worked` may be null.
tw_result tw_poll(tw_endpoint endpoint, bool *has_worked);

// The one descriptor that an event loop waits on, for reading. The endpoint owns it.
tw_result tw_descriptor(tw_endpoint endpoint, int *descriptor);

// Call this last before each wait on the descriptor, and tw_poll() after the wait. `timeout_ms`
// is as poll(2) takes it: -1 for no limit, and 0 if work was done and should be collected first.
tw_result tw_prepare_sleep(tw_endpoint endpoint, int *timeout_ms);

// Describes this thread's last error, or is empty. The text lasts until the thread's next error.
const char *tw_error_message(void);

// Gives the particulars of this thread's last error. `size` is `sizeof *error`.
tw_result tw_last_error(tw_error *error, size_t size);

// Fills in the default settings. `size` is `sizeof *config`.
tw_result tw_flow_config_init(tw_flow_config *config, size_t size);

// Makes a flow. Unless `endpoint` is zero it takes that over, and spends its handle, also if the
// result is TW_ERROR_SYSTEM. Its peers' handles stay good. `config` may be null.
tw_result tw_flow_new(tw_endpoint endpoint, const tw_flow_config *config, tw_flow *flow);

// Waits for all ops and sends, closes the endpoint, and destroys the flow whatever came of that.
// With an endpoint it gives up after 30 s, so call tw_flow_wait_all() first for longer work.
tw_result tw_flow_close(tw_flow flow);

// Cancels what has not started, and frees a flow with its tensors and its endpoint.
tw_result tw_flow_destroy(tw_flow flow);

// Runs ops and moves messages for a bounded time. `has_worked` may be null.
tw_result tw_flow_poll(tw_flow flow, bool *has_worked);

// Waits until every op and every send has ended, whether it has failed or not.
tw_result tw_flow_wait_all(tw_flow flow, tw_deadline deadline);

// Fails every op, placeholder and receive that has not started with TW_ERROR_CANCELLED.
tw_result tw_flow_cancel(tw_flow flow);

// tw_descriptor() for a flow, which also covers its endpoint.
tw_result tw_flow_descriptor(tw_flow flow, int *descriptor);

// tw_prepare_sleep() for a flow. Call tw_flow_poll() after the wait.
tw_result tw_flow_prepare_sleep(tw_flow flow, int *timeout_ms);

// Calls `borrow` with a handle to the flow's endpoint, which is good until that returns. Ending
// that handle is TW_ERROR_BUSY, and so meanwhile is any call on the flow or its tensors.
tw_result tw_flow_with_endpoint(tw_flow flow,
                                void (*borrow)(void *context, tw_endpoint endpoint),
                                void *context);

// Makes the memory of the GPU with this number a place for tensors, and adds that GPU to the
// flow's endpoint. A kernel on any stream may use the addresses of tensors there.
tw_result tw_flow_add_cuda(tw_flow flow, uint32_t ordinal, uint32_t *place);

// A line for each op, receive and send that has not ended, with what it waits for. The text lasts
// until the flow gives another.
tw_result tw_flow_describe_pending(tw_flow flow, const char **text);

// Makes a failure in the caller's own words this thread's last error, for a callback to return.
// Peers get its code, and the first 512 bytes of its words.
tw_result tw_fail(uint32_t code, const char *words);

// How many inputs and results the op was dispatched with. Either pointer may be null.
tw_result tw_call_counts(tw_call *call, size_t *inputs, size_t *results);

// An input's metadata.
tw_result tw_call_meta(tw_call *call, size_t input, tw_meta *meta);

// Gives a result its metadata. In a shape function, `allocates` also chooses its buffer now.
tw_result tw_call_describe(tw_call *call, size_t result, const tw_meta *meta, bool allocates);

// An input's bytes, in a kernel. Unless `dtype` is TW_DTYPE_NONE, the input must have that one.
tw_result tw_call_input(tw_call *call, size_t input, uint32_t dtype, tw_span *span);

// A described result's bytes, for the kernel to write. They hold anything until it has.
tw_result tw_call_result(tw_call *call, size_t result, uint32_t dtype, tw_span *span);

// tw_call_result() for bytes on the host that start as an input's: its own if nothing else can see
// them, and otherwise a copy. The input cannot be read afterwards.
tw_result tw_call_update(tw_call *call, size_t result, size_t input, uint32_t dtype, tw_span *span);

// Fails one result, and leaves the others to the kernel.
tw_result tw_call_fail(tw_call *call, size_t result, uint32_t code, const char *words);

// Keeps a result beyond its kernel, for another thread or a stream's callback to settle, which
// wakes the flow. The bytes that the kernel has been given stay good until then.
tw_result tw_call_later(tw_call *call, size_t result, tw_remote *remote);

// Makes a result that was kept for later ready. Any thread may call it.
tw_result tw_remote_finish(tw_remote remote);

// Fails it instead.
tw_result tw_remote_fail(tw_remote remote, uint32_t code, const char *words);

// Keeps a kernel's unsettled results, and all its bytes, for work that has to be asked whether it
// has ended, as a CUDA event does. The flow calls `has_ended` until that gives TW_OK or an error,
// and not TW_AGAIN. `destroy` may be null. It comes last, also if the flow goes first, and must then
// wait for the work.
tw_result tw_call_finish_when(tw_call *call,
                              int32_t (*has_ended)(void *context),
                              void (*destroy)(void *context),
                              void *context);

// Makes a lazy tensor with one value throughout. Elementwise ops read it from no memory.
//
// This call and those down to tw_wgsl() need a library that was built with graphs, as it is by
// default. A call that records an op gives a lazy tensor, which a wait, a dispatch, a send or
// tw_resolve() computes. It takes its inputs' handles over, unless it is refused, and a handle may
// be given twice. It waits for metadata that is not known yet. Shapes or dtypes that do not suit it
// are TW_ERROR_ARGUMENT.
tw_result tw_full(tw_flow flow, const tw_shape *shape, double value, tw_tensor *result);

// Makes a stand-in for an input of tw_graph_compile(). Only its outermost dimension may depend on a
// parameter.
tw_result tw_input(tw_flow flow, const tw_shape *shape, tw_tensor *result);

// Starts to compute lazy tensors together, and skips those that are not lazy. Their handles stay
// the caller's. `flags` are TW_NO_FUSION and TW_NO_REUSE.
tw_result tw_resolve(tw_flow flow, const tw_tensor *tensors, size_t count, uint32_t flags);

// Gives the same elements on the host, or at a place where graphs run. It takes the handle over,
// and resolves a lazy tensor that is elsewhere.
tw_result tw_tensor_to(tw_flow flow, tw_tensor tensor, uint32_t place, tw_tensor *result);

// Gives the same tensor with a name for drawings and reports. It takes the handle over.
tw_result tw_tensor_named(tw_flow flow, tw_tensor tensor, const char *name, tw_tensor *result);

// tw_tensor_meta() with the dimensions that depend on parameters as such, and not as their bounds.
tw_result tw_tensor_shape(tw_flow flow, tw_tensor tensor, tw_shape *shape);

// The lazy ops that lead to a tensor, in Graphviz's language. The text lasts until the flow gives
// another.
tw_result tw_tensor_draw(tw_flow flow, tw_tensor tensor, const char **text);

// Plans and compiles the lazy ops that lead to the outputs and the states. All handles stay the
// caller's.
tw_result tw_graph_compile(tw_flow flow, const tw_graph_config *config, tw_graph *graph);

// Spends a graph's handle. The runs that it has been given go on.
tw_result tw_graph_release(tw_flow flow, tw_graph graph);

// Runs a graph once its inputs are ready, as tw_dispatch() runs an op, and takes their handles over
// in the same way. A parameter that is out of bounds refuses it. If a run with states fails, so do
// the later ones, until tw_graph_restart().
tw_result tw_graph_run(tw_flow flow,
                       tw_graph graph,
                       const tw_tensor *inputs,
                       size_t input_count,
                       const uint32_t *parameters,
                       size_t parameter_count,
                       tw_tensor *outputs,
                       size_t output_count);

// What a state is after the runs so far. While it is held, the next run works on a copy.
tw_result tw_graph_state(tw_flow flow, tw_graph graph, size_t index, tw_tensor *state);

// Gives later runs these states, whatever has become of the earlier ones. It takes their handles
// over, unless it is refused.
tw_result tw_graph_restart(tw_flow flow, tw_graph graph, const tw_tensor *states, size_t count);

// Gives the figures of a graph's plan. `size` is `sizeof *plan`.
tw_result tw_graph_plan(tw_flow flow, tw_graph graph, tw_plan *plan, size_t size);

// tw_tensor_draw() of a graph's ops, or of its steps with the bytes that each writes.
tw_result tw_graph_draw(tw_flow flow, tw_graph graph, bool is_planned, const char **text);

// Waits for the inputs and for earlier runs, runs a graph one step at a time, and then shows `visit`
// each step, which lasts until that returns. It changes no state, and the handles stay the caller's.
// `flags` is zero to time the graph's own plan, or TW_DEBUG.
tw_result tw_graph_inspect(tw_flow flow,
                           tw_graph graph,
                           uint32_t flags,
                           const tw_tensor *inputs,
                           size_t input_count,
                           const uint32_t *parameters,
                           size_t parameter_count,
                           void (*visit)(void *context, const tw_step *step),
                           void *context);

// Applies a tw_unary_function to each element.
tw_result tw_unary(tw_flow flow, uint32_t function, tw_tensor x, tw_tensor *result);

// Applies a tw_binary_function to each pair of elements. The two are broadcast as in NumPy.
tw_result tw_binary(tw_flow flow, uint32_t function, tw_tensor x, tw_tensor y, tw_tensor *result);

// tw_binary() with a number, which takes the dtype of `x`.
tw_result tw_binary_number(tw_flow flow,
                           uint32_t function,
                           tw_tensor x,
                           double y,
                           tw_tensor *result);

// The elements in another dtype. Floats saturate towards zero as integers.
tw_result tw_cast(tw_flow flow, tw_tensor x, uint32_t dtype, tw_tensor *result);

// [.., m, k] by [.., k, n], with the batches broadcast. The result has the dtype of `x`, and `y`
// may have any float dtype. A transposed view of either costs nothing.
tw_result tw_matmul(tw_flow flow, tw_tensor x, tw_tensor y, tw_tensor *result);

// tw_matmul() and a bias of any dtype, in one kernel.
tw_result tw_linear(tw_flow flow, tw_tensor x, tw_tensor weight, tw_tensor bias, tw_tensor *result);

// The softmax of `scale` times the elements, along the last axis. If it is causal, the last row sees
// every column, and each row before it one fewer.
tw_result tw_softmax(tw_flow flow,
                     tw_tensor x,
                     float scale,
                     bool is_causal,
                     tw_tensor *result);

// Gives the last axis a mean of 0 and a variance of 1, and applies `weight` and `bias`.
tw_result tw_layer_norm(tw_flow flow,
                        tw_tensor x,
                        tw_tensor weight,
                        tw_tensor bias,
                        float epsilon,
                        tw_tensor *result);

// Gives the last axis a mean square of 1, and applies `weight`.
tw_result tw_rms_norm(tw_flow flow,
                      tw_tensor x,
                      tw_tensor weight,
                      float epsilon,
                      tw_tensor *result);

// Rotary position embedding of [.., tokens, width], whose first token is at `position`. It pairs
// element i with i + width / 2, or else 2i with 2i + 1.
tw_result tw_rope(tw_flow flow,
                  tw_tensor x,
                  float base,
                  tw_extent position,
                  bool is_interleaved,
                  tw_tensor *result);

// A tw_reduction along an axis, which the result lacks.
tw_result tw_reduce(tw_flow flow, uint32_t reduction, tw_tensor x, size_t axis, tw_tensor *result);

// Picks along an axis, which the dimensions of `indices` replace. An index that is out of range fails
// the result.
tw_result tw_gather(tw_flow flow,
                    tw_tensor x,
                    size_t axis,
                    tw_tensor indices,
                    tw_tensor *result);

// Joins parts along an axis.
tw_result tw_concat(tw_flow flow,
                    size_t axis,
                    const tw_tensor *parts,
                    size_t count,
                    tw_tensor *result);

// `x` with `part` in place of its slice from `start` along an axis. That is written in place if
// nothing else can see `x`.
tw_result tw_write(tw_flow flow,
                   tw_tensor x,
                   size_t axis,
                   tw_extent start,
                   tw_tensor part,
                   tw_tensor *result);

// A view of the same elements in the same order. A dimension that depends on a parameter stays one.
tw_result tw_reshape(tw_flow flow,
                     tw_tensor x,
                     const tw_extent *sizes,
                     size_t count,
                     tw_tensor *result);

// A view that repeats `x` along new leading axes, and along those of size 1.
tw_result tw_broadcast(tw_flow flow,
                       tw_tensor x,
                       const tw_extent *sizes,
                       size_t count,
                       tw_tensor *result);

// A view whose axis i is axis `axes[i]` of `x`.
tw_result tw_permute(tw_flow flow,
                     tw_tensor x,
                     const size_t *axes,
                     size_t count,
                     tw_tensor *result);

// A view with the last two axes swapped.
tw_result tw_transpose(tw_flow flow, tw_tensor x, tw_tensor *result);

// A view of `length` elements from `start` along an axis.
tw_result tw_slice(tw_flow flow,
                   tw_tensor x,
                   size_t axis,
                   tw_extent start,
                   tw_extent length,
                   tw_tensor *result);

// Opens the fastest GPU through wgpu, or the first whose name contains WGPU_ADAPTER_NAME, as a place
// for graphs, receives and sends. Its tensors have no address, so read them after tw_tensor_to().
// A later call gives the same place. With no adapter, or in a library that was built without wgpu,
// it is TW_ERROR_UNSUPPORTED.
tw_result tw_flow_add_wgpu(tw_flow flow,
                           uint32_t *place);

// Records an op in WGSL, whose result has `shape`. With no `lanes`, `source` declares
// `fn element(i: u32)`, which returns element i. Otherwise a workgroup of that many runs its
// `fn row(row: u32, lane: u32)` for each row, which calls `store(i, value)`. Both can call
// `input0(i)`, `input0_size(axis)` and so on, and `output_size(axis)`. Source that does not compile
// is an error of resolving or compiling the graph.
tw_result tw_wgsl(tw_flow flow,
                  const char *name,
                  const char *source,
                  uint32_t lanes,
                  const tw_tensor *inputs,
                  size_t count,
                  const tw_shape *shape,
                  tw_tensor *result);

// Registers a kind of op.
tw_result tw_op_register(const tw_op_table *table, tw_op *op);

// Runs an op now if its inputs are ready, and otherwise once they are, while the flow is waited on
// or polled. It takes the inputs' handles over, unless it is refused. What goes wrong in the op
// fails its results, and not this call. `attributes` may be null. The two arrays do not overlap.
tw_result tw_dispatch(tw_flow flow,
                      tw_op op,
                      const tw_attributes *attributes,
                      const tw_tensor *inputs,
                      size_t input_count,
                      tw_tensor *results,
                      size_t result_count);

// tw_dispatch() for an op that also waits for `*chain`. With TW_EFFECT it takes that handle over,
// and replaces it with a chain that is ready when its kernel has returned and its results are ready.
tw_result tw_dispatch_in_order(tw_flow flow,
                               tw_tensor *chain,
                               uint32_t flags,
                               tw_op op,
                               const tw_attributes *attributes,
                               const tw_tensor *inputs,
                               size_t input_count,
                               tw_tensor *results,
                               size_t result_count);

// Makes a tensor on the host with a copy of as many bytes as `meta` calls for.
tw_result tw_tensor_copy(tw_flow flow, const tw_meta *meta, const void *data, tw_tensor *tensor);

// Makes a tensor of a contiguous buffer's bytes, with no copy. It keeps the buffer alive, and no op
// writes it. Neither may the caller, while the tensor or an op on it lasts.
tw_result tw_tensor_wrap(tw_flow flow, const tw_meta *meta, tw_buffer buffer, tw_tensor *tensor);

// Gives another handle to a tensor, as for an input that is still needed after its op.
tw_result tw_tensor_retain(tw_flow flow, tw_tensor tensor, tw_tensor *another);

// Spends a handle. The op that makes the tensor runs all the same.
tw_result tw_tensor_release(tw_flow flow, tw_tensor tensor);

// Says, with no work done, whether a tensor is ready (TW_OK), is pending (TW_AGAIN), or has failed.
// A failure that is not the library's own is TW_ERROR_FAILED, with its words and its code.
tw_result tw_tensor_test(tw_flow flow, tw_tensor tensor);

// Runs the flow until a tensor is ready or has failed. If tw_tensor_test() gives TW_AGAIN after an
// error, only the wait has ended.
tw_result tw_tensor_wait(tw_flow flow, tw_tensor tensor, tw_deadline deadline);

// Waits for a tensor's metadata, and not for its data.
tw_result tw_tensor_meta(tw_flow flow, tw_tensor tensor, tw_deadline deadline, tw_meta *meta);

// Waits for a tensor, and gives its bytes, which last as long as the handle. Unless `dtype` is
// TW_DTYPE_NONE, the tensor must have that one.
tw_result tw_tensor_read(tw_flow flow, tw_tensor tensor, uint32_t dtype, tw_span *span);

// The source and tag of a receive whose envelope has come, or else TW_AGAIN.
tw_result tw_tensor_status(tw_flow flow, tw_tensor tensor, tw_status *status);

// Cancels the op, the placeholder, the receive or the send that makes a tensor, unless that has
// started. All that depends on it fails too.
tw_result tw_tensor_cancel(tw_flow flow, tw_tensor tensor);

// Makes a tensor that is known later, and the right to say what it is.
tw_result tw_placeholder(tw_flow flow, tw_tensor *tensor, tw_promise *promise);

// Gives a placeholder its metadata ahead of its data.
tw_result tw_promise_describe(tw_flow flow, tw_promise promise, const tw_meta *meta);

// Has a placeholder become whatever `tensor` is or will be. It takes both handles over.
tw_result tw_promise_fulfil(tw_flow flow, tw_promise promise, tw_tensor tensor);

// Fails a placeholder, and spends the promise.
tw_result tw_promise_fail(tw_flow flow, tw_promise promise, uint32_t code, const char *words);

// Makes a chain that is ready when all these tensors or chains are, whose handles stay the
// caller's. With none it is ready, for a sequence of effects to start from.
tw_result tw_chain(tw_flow flow, const tw_tensor *tensors, size_t count, tw_tensor *chain);

// The tensor that the next message from `from` holds, in `place`. Its metadata comes with the
// envelope. With `expected`, which may be null, that is known now, and any other message fails it.
tw_result tw_flow_receive(tw_flow flow,
                          const tw_pattern *from,
                          uint32_t place,
                          const tw_meta *expected,
                          tw_tensor *tensor);

// Sends a tensor once it has settled, or else its failure, and takes its handle over. Sends to one
// peer, context and tag keep their order. The chain is ready when the send has finished.
tw_result tw_flow_send(tw_flow flow, const tw_outgoing *to, tw_tensor tensor, tw_tensor *chain);

// Joins a job that has no launcher. Rank 0 listens at `address`, such as "tcp:node0:7000", and the
// others dial it. Only an address that no other host can reach may go without a key in `config`.
tw_result tw_endpoint_join_at(const tw_config *config,
                              const char *address,
                              uint32_t rank,
                              uint32_t size,
                              tw_endpoint *endpoint);

// Makes a job of `size` ranks.
tw_result tw_job_new(uint32_t size, tw_job *job);

// Joins a job as `rank`, in a thread or a forked child of the process that made it.
tw_result tw_endpoint_join_job(const tw_config *config,
                               tw_job job,
                               uint32_t rank,
                               tw_endpoint *endpoint);

// The variables with which tw_endpoint_join() makes another program `rank`: each is "NAME=value"
// and a zero byte. This writes up to `capacity` bytes, and counts all. They include the key, so
// keep them off command lines.
tw_result tw_job_environment(tw_job job, uint32_t rank, char *list, size_t capacity, size_t *count);

// Makes the ranks that still wait for `rank` to join fail at once, until the job is released.
tw_result tw_job_announce_end(tw_job job, uint32_t rank);

// Spends a job's handle. The endpoints that have joined go on.
tw_result tw_job_release(tw_job job);

// Adds a link, which has no peers yet. The table is copied, and its context is kept. A refused
// link is not destroyed. The link itself decides whom to trust: no key is checked on it.
tw_result tw_add_link(tw_endpoint endpoint, const tw_link_table *table, tw_link *link);

// Adds a peer that `link` reaches, now or later. Tell the link its tw_peer_slot() before the next
// call. Requests can be posted at once, and the peer joins when its endpoint has added this one.
tw_result tw_add_peer(tw_endpoint endpoint, tw_link link, tw_peer *peer);

// The library's version, such as "0.1.0".
const char *tw_version(void);

// Lists up to `capacity` of this build's links, and counts all. The first call tries each.
tw_result tw_list_links(tw_availability *list, size_t capacity, size_t *count);

// tw_list_links() for devices.
tw_result tw_list_devices(tw_availability *list, size_t capacity, size_t *count);

// Allocates zeros that peers on this host can map. A large message that is posted from or into
// any part of them is copied only once.
tw_result tw_mappable_allocate(size_t bytes, void **data);

// Frees what tw_mappable_allocate() gave, once every request that uses it has been collected.
tw_result tw_mappable_free(void *data);

// Promises that memory stays mapped until tw_memory_unregister(), so that RDMA registers it once
// and not for each transfer. It may overlap no other such memory. Mappable memory needs no promise.
tw_result tw_memory_register(const void *data, size_t bytes);

// Ends what tw_memory_register() promised, once every request that uses it has been collected.
tw_result tw_memory_unregister(const void *data);

// Makes a pool of `layers` times `pages` pages of zeros.
tw_result tw_pool_new(size_t layers, size_t pages, size_t page_bytes, tw_pool *pool);

// Makes a pool over the caller's GPU memory, which lasts as long as the pool's leases. Each layer
// has TW_CUDA and the same stream, and the pool has as many pages as the shortest holds.
tw_result tw_pool_on_cuda(const tw_memory *layers,
                          size_t layer_count,
                          size_t page_elements,
                          tw_pool *pool);

// Spends a pool's handle. Its memory lasts as long as its leases.
tw_result tw_pool_release(tw_pool pool);

// How many pages are not leased.
tw_result tw_pool_free_pages(tw_pool pool, size_t *count);

// Leases any `count` pages for as long as the buffer lasts. As a message, a lease is the first
// layer's pages in the lease's order, then the second's, and so on.
tw_result tw_pool_lease(tw_pool pool, size_t count, tw_buffer *buffer);

// Leases the given pages in the given order, for a program that keeps its own page table.
tw_result tw_pool_lease_pages(tw_pool pool, const uint64_t *pages, size_t count, tw_buffer *buffer);

// Lists up to `capacity` of a lease's page numbers, and counts all.
tw_result tw_lease_list_pages(tw_buffer lease, uint64_t *list, size_t capacity, size_t *count);

// In one layer, the address of the page at `index` in a lease's list.
tw_result tw_lease_page(tw_buffer lease, size_t layer, size_t index, void **data);

// Gives the totals. `size` is `sizeof *counters`.
tw_result tw_read_counters(tw_endpoint endpoint, tw_counters *counters, size_t size);

// Lists up to `capacity` of the requests and claims that have not been collected, and counts all.
tw_result tw_list_pending(tw_endpoint endpoint, tw_pending *list, size_t capacity, size_t *count);

// tw_list_pending() in words, one line each. The text lasts until the endpoint's next report.
tw_result tw_describe_pending(tw_endpoint endpoint, const char **text);

// Says how messages travel to and from a connected peer. `size` is `sizeof *paths`.
tw_result tw_read_paths(tw_endpoint endpoint, tw_peer peer, tw_paths *paths, size_t size);

// Posts a send. `data` stays valid and unchanged until the request is collected. A finished send
// means that the memory is free, not that the message has arrived.
tw_result tw_post_send(tw_endpoint endpoint,
                       const tw_outgoing *to,
                       const void *data,
                       size_t bytes,
                       tw_request *request);

// Posts a receive. `data` stays valid and untouched until the request is collected.
tw_result tw_post_receive(tw_endpoint endpoint,
                          const tw_pattern *from,
                          void *data,
                          size_t bytes,
                          tw_request *request);

// Posts a send of a buffer, which the request keeps alive. A tensor's dtype and shape go with it,
// unless `to` describes another.
tw_result tw_post_send_buffer(tw_endpoint endpoint,
                              const tw_outgoing *to,
                              tw_buffer buffer,
                              tw_request *request);

// Posts a receive into a buffer, which the request keeps alive.
tw_result tw_post_receive_buffer(tw_endpoint endpoint,
                                 const tw_pattern *from,
                                 tw_buffer buffer,
                                 tw_request *request);

// Waits for a request. If it has finished, this collects it, sets `*request` to zero, fills in
// `status`, which may be null, and returns how the request ended.
//
// While `*request` is not zero, an error has ended only the wait: the deadline has passed, or a
// peer has died that an any-source receive might have been waiting for.
tw_result tw_wait(tw_endpoint endpoint,
                  tw_request *request,
                  tw_deadline deadline,
                  tw_status *status);

// tw_wait() that polls once if the request has not finished, and then says TW_AGAIN.
tw_result tw_test(tw_endpoint endpoint, tw_request *request, tw_status *status);

// tw_test() that does no work.
tw_result tw_take(tw_endpoint endpoint, tw_request *request, tw_status *status);

// TW_OK if a request is ready to be collected, and otherwise TW_AGAIN. It does no work.
tw_result tw_is_finished(tw_endpoint endpoint, tw_request request);

// Waits until one of `requests` has finished, and gives its index. It collects nothing, and ends
// early as tw_wait() does.
tw_result tw_wait_any(tw_endpoint endpoint,
                      const tw_request *requests,
                      size_t count,
                      tw_deadline deadline,
                      size_t *index);

// Asks to withdraw a request, which must still be collected. It ends with TW_ERROR_CANCELLED, as
// it would have anyway, or with the loss of its peer. An announced send needs its peer to poll.
tw_result tw_cancel(tw_endpoint endpoint, tw_request request);

// Lets a request run on with nobody to collect it, and spends its handle. A tw_buffer is let go
// when the request ends. Other memory must last until the endpoint is destroyed.
tw_result tw_detach(tw_endpoint endpoint, tw_request request);

// Has the completion queue return a request, with `token`, when it has finished.
tw_result tw_enqueue(tw_endpoint endpoint, tw_request request, uint64_t token);

// Collects the enqueued request that finished first, and returns how it ended, or says TW_AGAIN.
// It does no work.
tw_result tw_next_completion(tw_endpoint endpoint, tw_completion *completion);

// Waits for tw_next_completion(). If `completion->request` is zero, an error has ended only the
// wait, as in tw_wait().
tw_result tw_wait_completion(tw_endpoint endpoint, tw_deadline deadline, tw_completion *completion);

// The present time, to add a timeout to.
tw_deadline tw_now(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* TENSORWAY_H */
