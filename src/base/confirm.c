#include "base/confirm.h"

#include <termios.h>

#include "base/file.h"
#include "base/text.h"

int confirm_at_terminal(const char *option, const char *text, const char *words, struct error *err)
{
	auto_buf struct buf question = { 0 };
	char answer[64] = "";
	auto_close int terminal = open("/dev/tty", O_RDWR | O_CLOEXEC);
	if (terminal < 0 || !isatty(STDIN_FILENO))
		return fail(err, "%s needs a confirmation typed at a terminal, and there is none",
			    option);
	buf_printf(&question, "%scordon: type '%s' to go on: ", text, words);
	/* Only what is typed after the question counts. */
	tcflush(terminal, TCIFLUSH);
	if (write_all(terminal, question.data, question.len) < 0 ||
	    read(terminal, answer, sizeof answer - 1) < 0 || !text_starts(answer, words) ||
	    !text_equal(answer + strlen(words), "\n"))
		return fail(err, "not confirmed, so nothing was run");
	return 0;
}
