/* cordon-attest: gives its verdict on one report, with no file, network or environment. */
#include <openssl/crypto.h>
#include <sys/random.h>

#include "attestation/checks.h"
#include "base/file.h"
#include "base/text.h"
#include "confine/helper.h"
#include "programs/attest/examine.h"

static int answer(struct error *err)
{
	auto_buf struct buf text = { 0 }, line = { 0 };
	size_t seed = 0;
	/* Jansson would seed its hash tables from a file. */
	if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) > 0)
		json_object_seed(seed);
	if (close_range(STDERR_FILENO + 1, HIGHEST_FD, 0) < 0)
		return fail_errno(err, "cannot close what it inherited");
	/* The host's settings for OpenSSL must not decide what counts as a signature. */
	if (OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) != 1)
		return fail(err, "cannot start OpenSSL");
	if (confine_helper(&attest_filter, err) < 0)
		return -1;
	if (read_all(STDIN_FILENO, LARGEST_QUESTION, &text) < 0)
		return fail_errno(err, "cannot read the question");
	json_auto_t *question = json_parse(slice_of(&text));
	if (!json_is_object(question))
		return fail(err, "cordon-attest is started by cordon; use `cordon attest`");
	json_auto_t *verdict = examine(question);
	json_add_line(&line, verdict);
	return write_all(STDOUT_FILENO, line.data, line.len) < 0 ? fail_errno(err, "cannot answer")
								 : 0;
}

int main(void)
{
	struct error err;
	if (isatty(STDIN_FILENO))
		error_format(&err, 0, "cordon-attest is started by cordon; use `cordon attest`");
	else if (answer(&err) == 0)
		_exit(0);
	say("%s", err.text);
	_exit(EXIT_REFUSED);
}
