/* The guest's side: a report from the kernel's configfs-tsm. */
#include <poll.h>
#include <sodium.h>
#include <sys/file.h>

#include "attestation/attestation.h"
#include "attestation/checks.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#define REPORTS "/sys/kernel/config/tsm/report"
/* One fixed name, so that root can make it once and give it away. */
#define ENTRY REPORTS "/cordon"
#define GRANT_ADVICE "as root there, run `mkdir -p " ENTRY " && chown -R USER " ENTRY "`"
enum {
	LOCK_TIMEOUT_MS = 30000,
	LOCK_PERIOD_MS = 10,
	LONGEST_NUMBER = 32
};

/* As "TYPE BASE64", without its comment. */
static const char *read_own_key(struct arena *arena, const char *asked, struct error *err)
{
	static const struct {
		const char *type, *file;
	} kinds[] = { { "ssh-ed25519", "ed25519" },
		      { "ecdsa-sha2-nistp256", "ecdsa" },
		      { "ecdsa-sha2-nistp384", "ecdsa" },
		      { "ecdsa-sha2-nistp521", "ecdsa" },
		      { "ssh-rsa", "rsa" } };
	auto_buf struct buf text = { 0 };
	const char *path = NULL;
	array_each(kind, kinds)
		if (text_equal(kind->type, asked))
			path = arena_printf(arena, "/etc/ssh/ssh_host_%s_key.pub", kind->file);
	if (!path)
		return fail_null(err,
				 "a report cannot be bound to a host key of type '%.64s'; use an "
				 "Ed25519, ECDSA or RSA key",
				 asked);
	if (read_file(AT_FDCWD, path, LONGEST_HOST_KEY, &text) < 0)
		return fail_null_errno(err, "cannot read the host key %s", path);
	const char *line = buf_text(&text), *start = arena_printf(arena, "%s ", asked);
	size_t len =
		text_starts(line, start) ? strspn(line + strlen(start), ALPHANUMERIC "+/=") : 0;
	if (!len)
		return fail_null(err, "%s holds no %s key", path, asked);
	return arena_strndup(arena, line, strlen(start) + len);
}

static int fail_entry(const char *verb, const char *name, struct error *err)
{
	bool is_denied = errno == EACCES || errno == EPERM;
	error_format(err, errno, "cannot %s " ENTRY "%s%s", verb, *name ? "/" : "", name);
	return is_denied ? fail_adding(err, GRANT_ADVICE) : -1;
}

/* It stays locked until it is closed. */
static int open_entry(struct error *err)
{
	if (access(REPORTS, F_OK) < 0 && errno == ENOENT)
		return fail(err, "there is no " REPORTS ", so this is no confidential guest, or it "
				 "lacks Linux 6.7, the sev-guest module or a mounted configfs");
	if (access(ENTRY, F_OK) < 0 && mkdir(ENTRY, 0755) < 0 && errno != EEXIST)
		return fail_entry("make", "", err);
	auto_close int entry = open(ENTRY, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (entry < 0)
		return fail_entry("open", "", err);
	int64_t end = steady_clock_ms() + LOCK_TIMEOUT_MS;
	while (flock(entry, LOCK_EX | LOCK_NB) < 0) {
		if (errno != EWOULDBLOCK)
			return fail_entry("lock", "", err);
		if (steady_clock_ms() >= end)
			return fail(err, "another process has held the lock on " ENTRY " for %s",
				    format_duration(LOCK_TIMEOUT_MS).text);
		poll(NULL, 0, LOCK_PERIOD_MS);
	}
	return take_fd(&entry);
}

static int read_attribute(int entry, const char *name, size_t limit, struct buf *out,
			  struct error *err)
{
	auto_close int file = openat(entry, name, O_RDONLY | O_CLOEXEC);
	return file < 0 || read_all(file, limit, out) < 0 ? fail_entry("read", name, err) : 0;
}

static const char *read_line(struct arena *arena, int entry, const char *name, size_t limit,
			     struct error *err)
{
	auto_buf struct buf text = { 0 };
	if (read_attribute(entry, name, limit, &text, err) < 0)
		return NULL;
	return arena_strndup(arena, buf_text(&text), strcspn(buf_text(&text), "\n"));
}

static int read_generation(struct arena *arena, int entry, uint64_t *generation, struct error *err)
{
	const char *digits = read_line(arena, entry, "generation", LONGEST_NUMBER, err);
	if (!digits)
		return -1;
	*generation = strtoull(digits, NULL, 10);
	return text_only(digits, DIGITS) ? 0 : fail(err, ENTRY "/generation holds no number");
}

/* The kernel takes the bytes when the file is closed. */
static int write_challenge(int entry, const uint8_t *report_data, struct error *err)
{
	auto_close int file = openat(entry, "inblob", O_WRONLY | O_CLOEXEC);
	if (file < 0 || write_all(file, report_data, REPORT_DATA_BYTES) < 0 ||
	    close(take_fd(&file)) < 0)
		return fail_entry("write", "inblob", err);
	return 0;
}

static int read_certificates(int entry, struct buf *out, struct error *err)
{
	if (read_attribute(entry, "auxblob", LARGEST_CERTIFICATES, out, err) < 0 &&
	    err->code != ENOENT)
		return -1;
	if (out->len && !sodium_is_zero(slice_of(out).ptr, out->len))
		return 0;
	buf_free(out);
	/* Without any, the verifier refuses, and can still show the report. */
	if (read_file(AT_FDCWD, GUEST_CERTIFICATE, LARGEST_CERTIFICATES, out) < 0 &&
	    errno != ENOENT)
		return fail_errno(err, "cannot read " GUEST_CERTIFICATE);
	return 0;
}

int attestation_gather(struct arena *arena, const uint8_t nonce[ATTESTATION_NONCE_BYTES],
		       const char *key_type, struct evidence *evidence, struct error *err)
{
	uint8_t report_data[REPORT_DATA_BYTES];
	uint64_t before, after;
	*evidence = (struct evidence){ 0 };
	auto_close int entry = open_entry(err);
	const char *key = entry < 0 ? NULL : read_own_key(arena, key_type, err);
	if (!key ||
	    !(evidence->provider = read_line(arena, entry, "provider", LONGEST_PROVIDER, err)))
		return -1;
	/* The verifier refuses it by name, and its report may be slow, large or out of reach. */
	if (!text_equal(evidence->provider, SNP_PROVIDER))
		return 0;
	attestation_bind(nonce, key, report_data);
	if (read_generation(arena, entry, &before, err) < 0 ||
	    write_challenge(entry, report_data, err) < 0 ||
	    read_attribute(entry, "outblob", LARGEST_REPORT, &evidence->report, err) < 0 ||
	    read_certificates(entry, &evidence->certificates, err) < 0 ||
	    read_generation(arena, entry, &after, err) < 0)
		return -1;
	if (after != before + 1)
		return fail(err, "another program wrote to " ENTRY " while the report was made");
	return 0;
}
