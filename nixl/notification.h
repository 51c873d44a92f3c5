// Notifications travel in the headers of active messages, which need not wait for the
// receiver to read them. One that does not fit in a header goes in pieces.
//
//   header        one byte for the kind of piece, then the next bytes of the notification
//   notification  the length of the sender's name (4 bytes, little-endian), that name, the text
#pragma once

#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <weft.h>

namespace weft_nixl {

constexpr uint16_t notification_id = 1;

// The sender's name, and the text.
using Notification = std::pair<std::string, std::string>;

// Returns the headers of one notification. Those of two long ones must not be mixed on an endpoint.
std::vector<std::string> encode(std::string_view sender, std::string_view text);

// Puts together the notifications of one endpoint.
class Decoder {
public:
	// Returns the notification that a header completes, if any. It throws if that is malformed.
	std::optional<Notification> add(std::string_view header);

	bool in_progress() const { return !partial_.empty(); }

private:
	std::string partial_;
};

// Receives the notifications of a worker.
class Inbox {
public:
	explicit Inbox(weft_worker worker);

	// Appends those that have arrived, in order for each sender.
	void take(std::vector<Notification> &out);

private:
	void accept(const weft_status &arrival, std::vector<Notification> &out);

	weft_queue queue_;
	std::mutex mutex_;
	std::unordered_map<uint64_t, Decoder> unfinished_; // by endpoint
};

} // namespace weft_nixl
