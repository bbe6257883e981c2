# Rscript norm.R DATA.csv OUT.csv
# Default settings; the median of three runs, with estimates named as missfit names them.
suppressMessages(library(norm))
arguments <- commandArgs(trailingOnly = TRUE)
table <- as.matrix(read.csv(arguments[1]))
seconds <- numeric(3)
for (run in 1:3) {
  seconds[run] <- system.time({
    prepared <- prelim.norm(table)
    found <- getparam.norm(prepared, em.norm(prepared, showits = FALSE), corr = TRUE)
  })[["elapsed"]]
}
names <- colnames(table)
above <- upper.tri(found$r)
pairs <- outer(names, names, paste, sep = ",")[above]
terms <- c(sprintf("mean(%s)", names), sprintf("sigma(%s)", names), sprintf("corr(%s)", pairs))
estimates <- c(found$mu, found$sdv, found$r[above])
write.csv(
  data.frame(term = terms, estimate = estimates, seconds = median(seconds)),
  arguments[2], row.names = FALSE
)
