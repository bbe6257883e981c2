# Rscript smcfcs.R DATA.csv FORMULA FAMILY SEED OUT.csv
# Twenty imputations compatible with the model, each fitted, then pooled.
suppressMessages(library(smcfcs))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], na.strings = "", stringsAsFactors = TRUE)
formula <- gsub("**", "^", arguments[2], fixed = TRUE)
logistic <- arguments[3] == "binomial"
set.seed(as.integer(arguments[4]))

imputer <- function(column) {
  if (!anyNA(column)) return("")
  if (is.factor(column)) return("mlogit")
  if (all(column %in% c(0, 1, NA))) "logreg" else "norm"
}
method <- vapply(table, imputer, "")
# smcfcs imputes the response from the analysis model itself.
method[all.vars(as.formula(formula))[1]] <- ""

seconds <- system.time({
  imputed <- smcfcs(table, if (logistic) "logistic" else "lm", formula, method, m = 20)
  fits <- lapply(imputed$impDatasets, function(completed) {
    glm(as.formula(formula), if (logistic) binomial() else gaussian(), completed)
  })
  estimates <- sapply(fits, coef)
  within <- rowMeans(sapply(fits, function(fit) diag(vcov(fit))))
  error <- sqrt(within + (1 + 1 / length(fits)) * apply(estimates, 1, var))
})[["elapsed"]]

# Spell the terms as missfit does.
term <- sub("(Intercept)", "Intercept", rownames(estimates), fixed = TRUE)
term <- sub("^", " ** ", term, fixed = TRUE)
for (name in names(Filter(is.factor, table))) {
  for (level in levels(table[[name]])) {
    term[term == paste0(name, level)] <- sprintf("%s[T.%s]", name, level)
  }
}
write.csv(
  data.frame(term, estimate = rowMeans(estimates), error, seconds),
  arguments[5], row.names = FALSE
)
