// Posts to the channel what the device library would: see post.h, failure.h, print.h and record.h.
#include "acting.h"

namespace {

template <class T> std::string bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string in_whole_words(std::string bytes) {
    bytes.resize((bytes.size() + 7) / 8 * 8);
    return bytes;
}

unsigned lane_of(const Launch& launch) {
    unsigned total = (launch.shared_bytes + 127) / 128 * 128;
    bool has_all = total && total == channel_of(launch).all_shared;
    return launch.shared_bytes % (has_all ? ASYNCRT_LOW_LANES : ASYNCRT_LANES);
}

unsigned long long running_sequence(const Launch& launch) {
    return peek(channel_of(launch).counters[lane_of(launch)].completed) + 1;
}

void post(asyncrt_channel& channel, asyncrt_message header, const std::string& payload) {
    header.size = sizeof header + payload.size();
    uint64_t slots = (header.size + ASYNCRT_SLOT_BYTES - 1) / ASYNCRT_SLOT_BYTES;
    uint64_t ticket = __atomic_fetch_add(&channel.reserved, slots, __ATOMIC_RELAXED);
    spin_until([&] { return ticket + slots <= peek(channel.consumed) + ASYNCRT_SLOTS; });
    header.sequence = peek(channel.counters[header.lane].completed) + 1;
    std::string message = bytes_of(header) + payload;
    for (uint64_t i = 0; i < slots; i++)
        message.copy(reinterpret_cast<char*>(channel.slots[(ticket + i) % ASYNCRT_SLOTS]),
                     ASYNCRT_SLOT_BYTES, i * ASYNCRT_SLOT_BYTES);
    // The program must see the whole message once it sees the stamp.
    __atomic_store_n(&channel.stamps[ticket % ASYNCRT_SLOTS], ticket + 1, __ATOMIC_SEQ_CST);
}

// `thread` counts through the whole grid.
void post(const Launch& launch, uint64_t thread, unsigned short kind, const std::string& payload) {
    asyncrt_message header{};
    header.kind = kind;
    header.lane = lane_of(launch);
    header.step = launch.grid_id | ASYNCRT_GRID_IDS;
    for (int axis = 0; axis < 3; thread /= launch.block[axis++])
        header.thread[axis] = thread % launch.block[axis];
    for (int axis = 0; axis < 3; thread /= launch.grid[axis++])
        header.block[axis] = thread % launch.grid[axis];
    post(channel_of(launch), header, payload);
}

// The file's name is whatever the compiler was told, so the text is taken from the module's strings.
std::string assert_text(const Launch& launch, const std::string& expression) {
    std::string ending = '\0' + expression + '\0';
    for (auto& [name, variable] : launch.function->module->variables) {
        std::string text(&at<char>(variable.address), variable.bytes);
        size_t file_bytes = text.find('\0');
        if (file_bytes != text.npos && text.substr(file_bytes) == ending)
            return text.substr(0, text.size() - 1);
    }
    return std::string("kernels.cu") + '\0' + expression;
}

}  // namespace

asyncrt_channel& channel_of(const Launch& launch) {
    return at<asyncrt_channel>(variable<CUdeviceptr>(launch, CHANNEL_SYMBOL));
}

asyncrt_status& status_of(const Launch& launch) {
    return channel_of(launch).statuses[lane_of(launch)][running_sequence(launch) % ASYNCRT_DEPTH];
}

void fail_assert(const Launch& launch, const char* expression, uint32_t line) {
    if (__atomic_fetch_add(&status_of(launch).asserted, launch.threads, __ATOMIC_RELAXED)) return;
    std::string text = assert_text(launch, expression);
    post(launch, 0, ASYNCRT_MESSAGE_ASSERT,
         bytes_of(line) + bytes_of(uint32_t(text.size())) + in_whole_words(text));
}

void asyncrt_probe(const Launch& launch) {
    auto& channel = through<asyncrt_channel>(launch, 0);
    asyncrt_message header{};
    header.kind = ASYNCRT_MESSAGE_GRID_ID;
    header.lane = launch.argument<uint16_t>(1);
    post(channel, header, bytes_of(launch.grid_id) + launch.arguments[2] + launch.arguments[3]);
}

void print(const Launch& launch, const std::string& format, int value) {
    uint64_t code = 0, bytes_cut_off = 0;
    uint32_t count = 1, bytes_sent = format.size();
    std::string payload = bytes_of(code) + bytes_of(count) + bytes_of(bytes_sent) +
                          bytes_of(bytes_cut_off) + bytes_of(int64_t(value)) +
                          in_whole_words("i") + in_whole_words(format);
    for (uint64_t thread = 0; thread < launch.threads; thread++)
        post(launch, thread, ASYNCRT_MESSAGE_PRINT, payload);
}
