# Writes summaries.txt: Rscript summaries.R > summaries.txt
# Each case is 20 rows of x1, x2 and y, then the part of R's summary that needs no data.
options(useFancyQuotes = FALSE, width = 200)
set.seed(1)
for (case in 1:40) {
  x1 <- round(rnorm(20), 2) * 10^sample(-4:5, 1)
  x2 <- if (case %% 8) round(rnorm(20), 2) else 2 * x1
  y <- signif(rnorm(1) + x1 / sd(x1) * 10^runif(1, -1, 2) + rnorm(20), 4) * 10^sample(-6:7, 1)
  cat(x1, "\n"); cat(x2, "\n"); cat(y, "\n")
  text <- capture.output(summary(lm(y ~ x1 + x2)))
  writeLines(trimws(text[grep("^Coefficients", text):grep("^F-stat", text)], "right"))
  cat("=====\n")
}
