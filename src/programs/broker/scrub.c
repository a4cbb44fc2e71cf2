/* A reply with its secrets overwritten, however it is cut into pieces. Its length stays. */
#include "base/text.h"
#include "programs/broker/parsers.h"

void scrub_text(const struct secrets *secrets, const char *signature, char *bytes, size_t len)
{
	secrets_overwrite(secrets, bytes, len);
	if (signature)
		mask_whole(signature, (struct slice){ (const uint8_t *)bytes, len }, bytes);
}

/* How much at the end must wait for what follows. It tells nothing of the secrets' content. */
static size_t undecided(const struct secrets *secrets, const struct scrubber *scrubber)
{
	const struct buf *held = &scrubber->held;
	size_t len = 0;
	while (len < held->len - scrubber->passed && len + 1 < secrets->longest &&
	       secrets->may_hold[(uint8_t)held->data[held->len - 1 - len]])
		len++;
	return len;
}

void scrub_take(struct scrubber *scrubber, const struct secrets *secrets, const char *signature,
		bool takes_all, struct buf *out)
{
	struct buf *held = &scrubber->held;
	size_t end = held->len - (takes_all ? 0 : undecided(secrets, scrubber));
	if (end == scrubber->passed)
		return;
	buf_add(out, held->data, held->len);
	scrub_text(secrets, signature, out->data, out->len);
	buf_truncate(out, end);
	buf_drop_front(out, scrubber->passed);
	scrubber->passed = MIN(end, secrets->longest);
	buf_drop_front(held, end - scrubber->passed);
}
